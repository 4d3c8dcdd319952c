"""Text, JSON and ragged arrays. They have no fixed size, so they travel in a batch's message.

Each row there has its small fields, then a line of JSON for each of these. A ragged array's line
is its length, and its bytes follow.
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
    """An array with no axes, so that samples have one form however long their text is."""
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


def encode_text(values: dict[str, NDArray[Any]], layout: Layout, row: int) -> bytes:
    """One row's lines. What a collate function gave for the whole batch goes with the first."""
    lines, share = [], 0
    for field in layout.unsized:
        if field.batch_axis is None and row:
            continue
        value, is_text = values[field.name], field.kind == "text"
        try:
            line = _encoder.encode(value.item() if is_text else value.shape[field.shape.index(-1)])
        except (TypeError, ValueError, RecursionError) as error:
            raise BadData(f"the field {field.name!r} is not JSON: {error}; leave it out") from None
        if line.count("[") + line.count("{") > MAX_NESTING and _is_too_deep(value.item()):
            raise BadData(
                f"its {field.name!r} is past the limit of {MAX_NESTING} nested lists and objects; "
                "flatten it, or leave it out"
            )
        lines.append(line.encode(errors="surrogatepass") + b"\n")
        lines[-1] += b"" if is_text else value.tobytes()
        share += len(lines[-1]) * (1 if field.batch_axis is None else layout.rows)
        if share > MAX_BATCH_BYTES:
            raise BadData(
                f"its {field.name!r} has {len(lines[-1]):,} bytes, and a batch of such rows would "
                f"pass the limit of {MAX_BATCH_BYTES:,}; shorten it, or lower batch_size"
            )
    return b"".join(lines)


def split_text(rows: bytes, layout: Layout, small_bytes: int) -> tuple[bytes, dict[str, Any]]:
    """The rows' small fields, of `small_bytes` a row, and the fields of text or ragged arrays."""
    with suppress(TypeError, ValueError, RecursionError):
        small, text = _split(rows, layout, small_bytes) if layout.unsized else (rows, {})
        if len(small) == layout.rows * small_bytes:
            return small, text
    raise LoaderError("the writer's small fields do not match their description")


def _split(rows: bytes, layout: Layout, small_bytes: int) -> tuple[bytes, dict[str, Any]]:
    small, at = [], 0
    text: dict[str, Any] = {field.name: [] for field in layout.unsized}
    for row in range(layout.rows):
        small.append(rows[at : (at := at + small_bytes)])
        for field in layout.unsized:
            if field.batch_axis is None and row:
                continue
            line = rows[at : (at := rows.index(b"\n", at) + 1)]
            value = json.loads(line.decode(errors="surrogatepass"))
            if field.kind == "ragged":
                shape = [value if size < 0 else size for size in field.shape]
                value = np.ndarray(shape, field.dtype, rows, at)
                at += value.nbytes
            if field.batch_axis is None:
                text[field.name] = value
            else:
                text[field.name].append(value)
    for field in layout.unsized:
        if field.kind == "ragged":
            text[field.name] = _padded(text[field.name])
    return b"".join([*small, rows[at:]]), text


def _padded(rows: list[NDArray[Any]]) -> NDArray[Any]:
    shape = max(row.shape for row in rows)
    if len(rows) * max(row.nbytes for row in rows) > MAX_BATCH_BYTES:
        raise ValueError
    batch = np.zeros((len(rows), *shape), rows[0].dtype)
    for place, row in zip(batch, rows, strict=True):
        place[tuple(map(slice, row.shape))] = row
    return batch
