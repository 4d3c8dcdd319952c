"""JSON and JSON Lines, told from other text by how they start."""

import json
import re
from typing import Any

MAX_NESTING = 16

_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{"]|\]\s*$))')
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_NESTING_CHECKED_IN = 1 << 16


def is_json(text: str) -> bool:
    return _JSON_START.match(text) is not None


def cell_text(value: Any) -> str:
    """A value as a CSV would hold it."""
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float | list | tuple | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return "" if value is None else str(value)


def parse_json(text: str, path: str) -> Any:
    """One JSON value, or the list of them if there is one on each line."""
    too_deep = ValueError(f"{path} nests more than {MAX_NESTING} deep; give a flat list of clips")
    # Counting through a whole file would be slow; deep nesting further on ends in RecursionError.
    depth = 0
    for bracket in re.findall(r"[][{}]", _JSON_STRING.sub("", text[:_NESTING_CHECKED_IN])):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_NESTING:
            raise too_deep
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
        # JSON Lines as one array: a single parse is quick, and its errors keep their line numbers.
        return json.loads("[" + re.sub(r"(?<=[]}])(?=[ \t]*\n\s*[\[{])", ",", text) + "]")
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: this is not JSON ({error.msg})") from None
