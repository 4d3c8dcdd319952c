"""Progress bars and results. Results go to standard output, and all else to standard error."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich import progress
from rich.console import Console

from gpuload._base.errors import printable

_REDRAW_S = 0.1


@contextmanager
def progress_bar(doing: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts finished items. It starts no thread, so forking stays safe."""
    console = Console(stderr=True)
    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
    with progress.Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as bar:
        task, drawn = bar.add_task(doing, total=total), 0.0

        def advance(count: int) -> None:
            nonlocal drawn
            bar.advance(task, count)
            if time.monotonic() - drawn > _REDRAW_S:
                drawn = time.monotonic()
                bar.refresh()

        yield advance


def say(line: str = "") -> None:
    """Print a line that may hold names from the data."""
    print(printable(line))


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))


def counted(count: int, noun: str) -> str:
    plural = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural}"
