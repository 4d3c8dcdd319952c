"""What the cells of a label column hold: one class, several, or numbers to predict."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.rows import quoted
from gpuload._sources.annotations.rows import Rows
from gpuload._sources.annotations.untitled import orders_for
from gpuload._sources.annotations.values import Fail, are_names, are_whole, as_targets, value_of

# Whether a class map has all these names.
Mapped = Callable[[Iterable[str]], bool]
# The classes in each cell, and whether a clip may have several.
ClassSets = tuple[list[list[Any]], bool]

_LISTED = re.compile(r"""[\[({]\s*["'].*["'],?\s*[\])}]""", re.DOTALL)
_IN_QUOTES = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_FIGURE = r"[0-9]{1,9}(?:[.:][0-9]{1,9}){0,3}"
# Brackets around it all, two numbers at either end, or a weight.
_STRUCTURE = re.compile(
    rf"^(?:\{{|\[[\[{{(]|\[[^\]]*\]$|{_FIGURE}[ ,]+{_FIGURE}\b)"
    rf"|[\s:@(\[]{_FIGURE}(?:[ ,:]{{1,3}}{_FIGURE}|\.[0-9]+-{_FIGURE})[)\]]?$|[:=] ?[0-9]\.[0-9]+$"
)
# Three words. Chinese and Japanese have no spaces, and about two characters to a word.
_PHRASE = re.compile(r"\S\s+\S+\s+\S|[\u3040-\u9fff]{6}")
_COMMA_IN_NUMBERS = re.compile(r"[-+0-9. ]*[0-9],[0-9][-+0-9., ]*")
# Text that need not be the name of one class, and the other role that its column may have.
_DOUBTS = (
    (_STRUCTURE, "a class, or several values", "label"),
    (re.compile(r"\S\s*[;|]\s*\S"), "one class or several", "labels"),
    (_PHRASE, "a class or a caption", None),  # only where no title says
)


def split_names(cell: str, marks: str) -> list[str]:
    """Give the names in a list as JSON, Python or NumPy writes it, or those between `marks`."""
    if not _is_list(cell):
        return [name for part in re.split(f"[{marks}]", cell) if (name := part.strip())]
    try:
        return list(map(str, json.loads(cell)))
    except (ValueError, RecursionError):
        return [single or double for single, double in _IN_QUOTES.findall(cell)]


def _is_list(cell: str) -> bool:
    return bool(_LISTED.fullmatch(cell)) and not (cell[0] == "{" and ":" in cell)


def marks_between_names(rows: Rows, role: str, cells: list[str], mapped: Mapped) -> str:
    """Give the characters that part the names in a cell. Stop if nothing says what it holds."""
    if role == "labels" or role in rows.stated:
        return ";|," if role == "labels" else "\0"
    plain = [cell for cell in cells if cell and not _is_list(cell)]
    is_titled = role in rows.titles or rows.preset.untitled
    for pattern, what, other in _DOUBTS[: 2 if is_titled else 3]:
        if (cell := next(filter(pattern.search, plain), None)) and not mapped(plain):
            if mapped(name for cell in plain for name in split_names(cell, ";|")):
                return ";|"
            spans = orders_for(cell.split()) if rows.order == ("path", role) else []
            readings = [
                *(("path", *order) for order in spans),
                *(rows.reading({role: new}) for new in ("label", other)),
            ]
            rows.unclear(rows.cells[role].index(cell), f"{quoted(cell)} may be {what}", readings)
    return "\0"


def blaming(rows: Rows, role: str, cells: list[str]) -> Fail:
    return lambda place, message: rows.fail_at(role, cells[place], message)


def _value(rows: Rows, role: str, cell: str) -> Any:
    """Read a cell. Under "label", a comma between numbers may be a decimal one or part classes."""
    if role == "label" and _COMMA_IN_NUMBERS.fullmatch(cell):
        readings = [rows.reading({role: other}) for other in ("target", "labels")]
        problem = f"{quoted(cell)} may be a decimal number or several classes"
        rows.unclear(rows.cells[role].index(cell), problem, readings)
    text = "" if cell == "[]" else cell.replace(",", " ") if role == "labels" else cell
    try:
        return value_of(text, role == "target" and rows.table.decimal_comma)
    except ValueError as error:
        rows.fail_at(role, cell, str(error))


def read_cells(
    rows: Rows, role: str, cells: list[str], marks_in: Callable[[list[str]], str]
) -> NDArray[np.float32] | ClassSets:
    """Give the targets in `cells`, or their classes. `marks_in` tells what parts their names."""
    values, fail = [_value(rows, role, cell) for cell in cells], blaming(rows, role, cells)
    # Names under the title "target" are classes, as in scikit-learn.
    if role == "target" and rows.titles.get(role, "").lower() != "target":
        return as_targets(values, fail)
    several = role == "labels" or any(cell[:1] == "[" for cell in cells)
    if are_names(values, fail):
        texts = ["" if value is None else cell for cell, value in zip(cells, values, strict=True)]
        marks = marks_in(texts)
        sets = [split_names(text, marks) for text in texts]
        return sets, role == "labels" or any(map(_is_list, cells)) or max(map(len, sets)) > 1
    numbers = [v if isinstance(v, list) else [] if v is None else [v] for v in values]
    lengths, every = set(map(len, numbers)), {number for row in numbers for number in row}
    # 0 1 0 1 is a row of a multi-hot table, and cannot be a set of classes.
    flags = len(lengths) == 1 and min(lengths) > 2 and every <= {0, 1}
    if role == "target" or flags or not are_whole(every):
        return as_targets(values, fail)
    triples = [cell for cell in cells if len(cell.split()) == 3]
    if triples and lengths <= {1, 3} and not (several or role in rows.stated):
        problem = f"{quoted(triples[0])} may be three classes, or one with a span"
        rows.unclear(rows.cells[role].index(triples[0]), problem, [rows.reading({role: "labels"})])
    return [list(map(int, row)) for row in numbers], several or max(lengths) > 1
