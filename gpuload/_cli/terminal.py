"""Results go to standard output, and all else to standard error."""

import json
from typing import Any

from gpuload._base.errors import printable


def say(line: str = "") -> None:
    """Print a line that may hold names from the data."""
    print(printable(line))


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural}"
