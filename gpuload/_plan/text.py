"""Text and JSON. They have no fixed size, so they travel in a batch's message.

Each row there has its small fields, then a line of JSON for each of these. What a collate function
gave goes with the first row.
"""

import json
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData, LoaderError
from gpuload._plan.fields import Value
from gpuload._plan.layout import Layout

MAX_BATCH_BYTES = 48 << 20  # well within a message
# The trainer parses JSON by recursion, perhaps from deep in a framework's stack.
MAX_NESTING = 100


def text_value(name: str, value: Any) -> Value:
    """`value` is a string, or anything that JSON can hold."""
    return Value(name, boxed(value), "small")


def boxed(value: Any) -> NDArray[np.object_]:
    """Wraps text in an array with no axes, so that samples have one form whatever its length."""
    box = np.empty((), object)
    box[()] = value
    return box


def _listed(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"{value!r:.60} is neither text nor a number")
    return value.tolist()


_encoder = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_listed)


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        parents = [each for each in level if isinstance(each, list | tuple | dict)]
        if not parents:
            return False
        level = [x for each in parents for x in (each.values() if isinstance(each, dict) else each)]
    return True


def text_line(name: str, value: Any, rows: int, before: int = 0) -> bytes:
    """Give the line of a value that comes in each of `rows`, after `before` bytes of other text."""
    try:
        text = _encoder.encode(value)
    except (TypeError, ValueError, RecursionError) as error:
        raise BadData(
            f"the field {name!r} is not JSON: {error}; give that its own field, or leave it out"
        ) from None
    if text.count("[") + text.count("{") > MAX_NESTING and _is_too_deep(value):
        raise BadData(
            f"its {name!r} is past the limit of {MAX_NESTING} nested lists and objects; "
            "flatten it, or leave it out"
        )
    line = text.encode(errors="surrogatepass") + b"\n"
    if (before + len(line)) * rows > MAX_BATCH_BYTES:
        raise BadData(
            f"its {name!r} has {len(line):,} bytes, and a batch of such rows would "
            f"pass the limit of {MAX_BATCH_BYTES:,}; shorten it, or lower batch_size"
        )
    return line


def encode_text(values: dict[str, NDArray[Any]], layout: Layout) -> bytes:
    """Give one row's lines."""
    lines = b""
    for field in layout.text:
        lines += text_line(field.name, values[field.name].item(), layout.rows, len(lines))
    return lines


def split_text(rows: bytes, layout: Layout, small_bytes: int) -> tuple[bytes, dict[str, Any]]:
    """Split a message into the small fields, of `small_bytes` a row, and the fields of text."""
    with suppress(TypeError, ValueError, RecursionError):
        small, text = _split(rows, layout, small_bytes) if layout.text else (rows, {})
        if len(small) == layout.rows * small_bytes:
            return small, text
    raise LoaderError("the writer's small fields do not match their description")


def _split(rows: bytes, layout: Layout, small_bytes: int) -> tuple[bytes, dict[str, Any]]:
    small, at = [], 0
    text: dict[str, Any] = {field.name: [] for field in layout.text}
    for row in range(layout.rows):
        small.append(rows[at : (at := at + small_bytes)])
        for field in layout.text:
            if field.batch_axis is None and row:
                continue
            line = rows[at : (at := rows.index(b"\n", at) + 1)]
            value = json.loads(line.decode(errors="surrogatepass"))
            if field.batch_axis is None:
                text[field.name] = value
            else:
                text[field.name].append(value)
    return b"".join([*small, rows[at:]]), text
