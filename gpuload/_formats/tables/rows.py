"""The entries of a list, column by column, so that a million of them are read quickly."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import printable
from gpuload._io.volume import LOCAL, Volume

if TYPE_CHECKING:
    from gpuload._formats.tables.table import Table

T = TypeVar("T")

NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
WHOLE = re.compile(r"[+-]?[0-9]{1,18}")  # fits int64
NO_VALUE = ("", "nan", "null", "n/a", "na", "#n/a")
# What a spreadsheet calls the row that sums up a table.
SUMMARY = re.compile(
    r"((grand |sub ?)?totals?|sum|average|avg|mean|median|count|summe|gesamt(ergebnis)?)\s*:?",
    re.IGNORECASE,
)
MAX_NUMBERS = 1 << 28  # in all the targets of a table


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """About `most` items, evenly spaced."""
    return items[:: max(len(items) // most, 1)]


def quoted(text: str) -> str:
    return f"'{printable(text if len(text) <= 120 else text[:117] + '...')}'"


def distinct(cells: list[str]) -> tuple[list[str], NDArray[np.int32]]:
    """The different cells in order of appearance, and which of them each cell is."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))


@dataclass
class Rows:
    """`cells` has the text of each column by its role, and `titles` what the file calls it.

    `stated` has the roles that the user gave, and `doubts` what the user should be warned of.
    """

    file: str
    lines: Sequence[int]
    cells: dict[str, list[str]] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    unit: str = "line"
    separator: str = " "
    stated: frozenset[str] = frozenset()
    doubts: list[str] = field(default_factory=list)
    volume: Volume = LOCAL  # where `file` and its neighbours lie
    table: "Table | None" = None  # every column, if they have titles
    skipped: dict[int, str] = field(default_factory=dict)  # empty lines and comments, by number

    def __len__(self) -> int:
        return len(self.lines)

    def fail(self, row: int, message: str) -> NoReturn:
        raise ValueError(f"{self.file}, {self.unit} {self.lines[row]}: {message}") from None

    def warn(self, row: int, message: str) -> None:
        self.doubts.append(f"{self.file}, {self.unit} {self.lines[row]}: {message}")

    def fail_at(self, role: str, cell: str, message: str) -> NoReturn:
        """Blame the first row that has this cell."""
        self.fail(self.cells[role].index(cell), message)

    def convert(self, role: str, read: Callable[[str], float], kind: str) -> NDArray[np.float64]:
        cells, places = distinct(self.cells[role])
        values = []
        for cell in cells:
            try:
                values.append(read(cell))
            except (ValueError, OverflowError):
                title = self.titles.get(role, role)
                self.fail_at(role, cell, f"{title} must be {kind}, not {quoted(cell)}")
        return np.array(values, np.float64)[places]

    def select(self, rows: list[int]) -> "Rows":
        cells = {role: [column[row] for row in rows] for role, column in self.cells.items()}
        return replace(self, lines=[self.lines[row] for row in rows], cells=cells)
