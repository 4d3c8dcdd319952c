"""Targets as a file holds them, and what they become: classes, or numbers to predict."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.rows import MAX_NUMBERS, NO_VALUE, NUMBER, WHOLE, quoted
from gpuload._formats.tables.text import composed, loose_name

_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_IN_A_LIST = re.compile(r"[^\s,]+")
_LARGEST = float(np.finfo(np.float32).max)
_ID_TITLES = re.compile(
    r"(.*[ _-])?id|(video|clip|utt|utterance|file|sample|recording)[ _-]?(id|name)?|name|key|path",
    re.IGNORECASE,
)

Column = str | int  # a title, or a position
# None where there is no target.
Value = int | float | str | NDArray[np.float64] | None


def is_id_title(title: str) -> bool:
    return _ID_TITLES.fullmatch(title) is not None


@dataclass
class Table:
    """`columns` has a cell for each id. `where` says for an error where a row stands."""

    ids: list[str]
    columns: dict[str, list[Any]]
    where: Callable[[int], str]
    decimal_comma: bool = False

    def fail(self, row: int, message: str) -> NoReturn:
        raise ValueError(f"{self.where(row)}: {message}") from None

    def values(self, title: str, classes: dict[str, int] | None) -> list[Value]:
        values: list[Value] = []
        for row, cell in enumerate(self.columns[title]):
            try:
                name = _name(cell) if classes else None
                values.append(name if name in (classes or ()) else self._value(cell))
            except ValueError as error:
                self.fail(row, f"{title} {error}")
        return values

    def _value(self, cell: Any) -> Value:
        if isinstance(cell, np.generic | np.ndarray) and not cell.ndim:
            cell = cell.item()
        if isinstance(cell, str | bytes):
            cell = self._parsed(_name(cell) or "")
        if cell is None or isinstance(cell, str):
            return cell
        if isinstance(cell, int) and abs(cell) < 2**63:
            return int(cell)
        if isinstance(cell, float) and not abs(cell) > _LARGEST:
            return None if math.isnan(cell) else cell
        return _array(cell)

    def _parsed(self, text: str) -> Any:
        if text.lower() in NO_VALUE:
            return None
        if _DECIMAL_COMMA.fullmatch(text):
            if not self.decimal_comma:
                raise ValueError(f"{quoted(text)} may be one number or two; write 1.5, or [1, 5]")
            return float(text.replace(",", "."))
        if NUMBER.fullmatch(text):
            return int(text) if WHOLE.fullmatch(text) else float(text)
        words = _IN_A_LIST.findall(text.strip("[]()"))
        if words and all(map(NUMBER.fullmatch, words)):
            if text[0] != "[" and " " not in text:
                raise ValueError(f"{quoted(text)} is unclear; write a plain number, or [1, 5]")
            return list(map(float, words))
        return text


def _name(cell: Any) -> str | None:
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    return composed(str(cell).strip()) if isinstance(cell, str | int | np.integer) else None


def _count(cell: Any, depth: int = 0) -> int:
    """Of nested lists, by their first items: a small pickle can repeat one list without end."""
    if not isinstance(cell, list | tuple) or not cell:
        return int(getattr(cell, "size", 1))
    return len(cell) * _count(cell[0], depth + 1) if depth < 8 else MAX_NUMBERS + 1


def _array(cell: Any) -> NDArray[np.float64]:
    try:
        array = np.asarray(cell if _count(cell) <= MAX_NUMBERS else None)
    except (ValueError, OverflowError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf" or not array.size:
        raise ValueError(
            f"must be a number, a class name or a list of numbers, not this {type(cell).__name__}"
        )
    array = array.astype(np.float64)
    if not (np.abs(array) <= _LARGEST).all():
        raise ValueError("holds a number that does not fit float32")
    return array


def _refuse_two_spellings(table: Table, title: str, rows: dict[str, int]) -> None:
    spellings: dict[str, str] = {}
    for name, row in rows.items():
        if (other := spellings.setdefault(loose_name(name).rstrip(".") or name, name)) != name:
            table.fail(
                row,
                f"{title} is {quoted(name)} here and {quoted(other)} elsewhere; spell them alike, "
                "or list both in classes=",
            )


def _as_classes(
    table: Table, title: str, values: dict[int, Value], classes: dict[str, int] | None
) -> tuple[NDArray[Any], list[str]]:
    names = [row for row, value in values.items() if isinstance(value, str)]
    if classes is None and len(names) <= len(values) / 2:
        table.fail(
            names[0],
            f"{title} is the name {quoted(str(values[names[0]]))}, but others are numbers; correct "
            "it, or list all the names in classes=",
        )
    if classes is None:
        _refuse_two_spellings(table, title, {str(values[row]): row for row in names})
        found = sorted({str(value) for value in values.values() if isinstance(value, str | int)})
        classes = {name: number for number, name in enumerate(found)}
    for row, value in values.items():
        if not isinstance(value, str | int) or str(value) not in classes:
            table.fail(row, f"{title} {quoted(str(value))} is none of the {len(classes)} classes")
    return np.array([classes[str(value)] for value in values.values()], np.int64), list(classes)


def _as_numbers(table: Table, title: str, values: dict[int, Value]) -> NDArray[Any]:
    shape = np.shape(next(iter(values.values())))  # type: ignore[arg-type]
    if math.prod(shape) * len(values) > MAX_NUMBERS:
        table.fail(0, f"the targets pass the limit of {MAX_NUMBERS:,} numbers in all")
    for row, value in values.items():
        if isinstance(value, str):
            table.fail(
                row,
                f"{title} is {quoted(value)}, but several columns must all hold numbers; choose "
                f"among {list(table.columns)!r:.200} with columns=",
            )
        if getattr(value, "shape", ()) != shape:
            table.fail(
                row,
                f"{title} has the shape {getattr(value, 'shape', ())}, but the first has {shape}; "
                "targets of varying length belong in Sequences",
            )
    whole = all(isinstance(value, int) for value in values.values())
    return np.array(list(values.values()), np.int64 if whole else np.float32)


def convert(
    table: Table, classes: dict[str, int] | None
) -> tuple[list[int], NDArray[Any], list[str]]:
    """The rows that have a target, their targets, and the names of the classes."""
    if classes is not None and len(table.columns) > 1:
        raise ValueError(f"classes= needs one column; choose among {list(table.columns)!r:.200}")
    columns = {title: table.values(title, classes) for title in table.columns}
    by_row = enumerate(zip(*columns.values(), strict=True))
    rows = [row for row, values in by_row if any(value is not None for value in values)]
    if not rows:
        table.fail(0, "there is no target here, or in any other row")
    parts = []
    for title, column in columns.items():
        values = {row: column[row] for row in rows}
        if (gap := next((row for row in rows if column[row] is None), None)) is not None:
            table.fail(
                gap,
                f"{title} has no value, but other columns do; fill it in, or give each column its "
                "own Targets in a Joined with missing='mask'",
            )
        if len(columns) == 1 and (classes or any(isinstance(v, str) for v in values.values())):
            return rows, *_as_classes(table, title, values, classes)
        parts.append(_as_numbers(table, title, values))
    if len(parts) == 1:
        return rows, parts[0], []
    return rows, np.hstack([part.reshape(len(rows), -1) for part in parts]).astype(np.float32), []
