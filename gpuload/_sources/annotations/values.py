"""What the cells of labels hold, in a list of clips and in `Targets`: names, or numbers."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.numbers import MAX_NUMBERS, parse_value
from gpuload._formats.tables.rows import quoted
from gpuload._formats.tables.text import composed, loose_name

Value = int | float | str | list[float] | NDArray[Any] | None
Fail = Callable[[int, str], NoReturn]  # blames the row of a value, given by its place


def _count(cell: Any, depth: int = 0) -> int:
    """Count nested lists by their first items: a small pickle can repeat one list without end."""
    if not isinstance(cell, list | tuple) or not cell:
        return int(getattr(cell, "size", 1))
    return len(cell) * _count(cell[0], depth + 1) if depth < 8 else MAX_NUMBERS + 1


def value_of(cell: Any, decimal_comma: bool) -> Value:
    """Read a cell of text, or of a table with types. An empty one gives None."""
    if isinstance(cell, str | bytes):
        text = cell.decode(errors="replace") if isinstance(cell, bytes) else cell
        return parse_value(text.strip(), decimal_comma)
    if cell is None:
        return None
    if isinstance(cell, float):
        return None if math.isnan(cell) else float(cell)
    array = np.asarray(cell if _count(cell) <= MAX_NUMBERS else None)
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(f"a {type(cell).__name__} like this is no number, name or list of numbers")
    return array if array.ndim else None if np.isnan(array) else array.item() + 0


def are_names(values: Sequence[Value], fail: Fail) -> bool:
    """Tell whether a column holds names. A few among numbers are taken for slips."""
    names = [place for place, value in enumerate(values) if isinstance(value, str)]
    if names and len(names) <= sum(value is not None for value in values) / 2:
        fail(
            names[0],
            f"{quoted(str(values[names[0]]))} is a name, but others are numbers; correct it, or "
            "list all the names in classes=",
        )
    return bool(names)


def are_whole(numbers: Iterable[Any]) -> bool:
    return all(abs(number) < 2**53 and number == int(number) for number in numbers)


def as_targets(values: Sequence[Any], fail: Fail) -> NDArray[np.float32]:
    shape = np.shape(values[0])
    if math.prod(shape) * len(values) > MAX_NUMBERS:
        fail(0, f"the targets pass the limit of {MAX_NUMBERS:,} numbers in all")
    for place, value in enumerate(values):
        if value is None or isinstance(value, str):
            fail(place, f"a target must be a number, not {quoted(value or '')}")
        if (own := () if isinstance(value, int | float) else np.shape(value)) != shape:
            fail(
                place,
                f"the target has the shape {own}, not {shape}; pad it, or use Sequences",
            )
    table = np.array(values, np.float64)
    fits = (np.abs(table) <= np.finfo(np.float32).max).reshape(len(table), -1).all(axis=1)
    if not fits.all():
        fail(int(fits.argmin()), "the target does not fit float32; scale it")
    return table.astype(np.float32)


def all_classes(
    sets: Sequence[Sequence[str]],
    elsewhere: Iterable[Any],
    fail: Fail,
    fix: str = "list the names in classes=",
) -> set[str]:
    """Give the names in these rows, and those that only the other splits have."""
    spellings: dict[str, str] = {}
    for place, names in enumerate(sets):
        for name in map(composed, names):
            if (other := spellings.setdefault(loose_name(name).rstrip(".") or name, name)) != name:
                fail(
                    place,
                    f"{quoted(name)} and {quoted(other)} may be one class or two; spell them "
                    f"alike, or {fix}",
                )
    # Every split must choose the same spelling, since that decides the order.
    for name in {composed(name) for name in elsewhere if isinstance(name, str)}:
        key = loose_name(name).rstrip(".") or name
        spellings[key] = min(name, spellings.get(key, name))
    return set(spellings.values())
