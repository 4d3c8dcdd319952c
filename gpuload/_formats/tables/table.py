"""All the columns of a list, whether they have a role or not."""

import abc
import re
from collections.abc import Sequence
from typing import Any

from gpuload._formats.tables.columns import Column, Texts, of_cells, of_values
from gpuload._formats.tables.rows import spread

# "1,024" does not show whether its comma is a decimal one.
_DECIMAL_COMMA = re.compile(r"-?(?![1-9][0-9]{0,2},[0-9]{3}$)[0-9]+,[0-9]+")


class Table(abc.ABC):
    """`lines` has the number that messages give to each row, in ascending order."""

    def __init__(self, titles: list[str], lines: Sequence[int]) -> None:
        self.titles, self.lines = titles, lines

    @abc.abstractmethod
    def column(self, place: int, *, is_text: bool) -> Column:
        """`is_text` settles it where the table itself has no types."""

    @abc.abstractmethod
    def row(self, row: int) -> dict[str, Any]: ...


class TextTable(Table):
    def __init__(
        self,
        titles: list[str],
        lines: Sequence[int],
        cells: Sequence[Sequence[str]],
        separator: str,
    ) -> None:
        super().__init__(titles, lines)
        self._cells, self._separator = cells, separator

    def column(self, place: int, *, is_text: bool) -> Column:
        cells = list(map(str.strip, self._cells[place]))
        if is_text:
            return Texts(cells)
        sample = (cell.strip() for column in self._cells for cell in spread(column, 1000))
        commas = self._separator != "," and any(map(_DECIMAL_COMMA.fullmatch, sample))
        return of_cells(cells, decimal_comma=commas)

    def row(self, row: int) -> dict[str, Any]:
        titled = zip(self.titles, self._cells, strict=False)
        return {title: cells[row].strip() for title, cells in titled if title}


class JsonTable(Table):
    def __init__(self, titles: list[str], entries: list[dict[str, Any]]) -> None:
        super().__init__(titles, range(1, len(entries) + 1))
        self._entries = entries

    def column(self, place: int, *, is_text: bool) -> Column:
        return of_values([entry.get(self.titles[place]) for entry in self._entries])

    def row(self, row: int) -> dict[str, Any]:
        return dict(self._entries[row])
