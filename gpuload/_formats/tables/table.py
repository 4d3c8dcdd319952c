"""The columns of a table, whatever file it came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from gpuload._formats.tables.columns import Column, Texts, of_cells, of_values
from gpuload._formats.tables.json_values import cell_text
from gpuload._formats.tables.numbers import DECIMAL_COMMA
from gpuload._formats.tables.rows import spread

MAX_LINES = 20_000_000
MAX_COLUMNS = 4096
MAX_CELLS = 200_000_000
_CELLS_AT_ONCE = 1024


@dataclass(eq=False, repr=False)
class Table:
    """A table of text, column by column. `titles` is empty if it has none.

    Messages call row i by `unit` and `lines[i]`.
    """

    name: str
    titles: list[str]
    cells: Sequence[Sequence[str]]
    lines: Sequence[Any]
    unit: str = "line"
    separator: str = ","

    def fail(self, row: int, message: str) -> NoReturn:
        raise ValueError(f"{self.name}, {self.unit} {self.lines[row]}: {message}") from None

    def check_size(self, width: int, row: int = 0) -> None:
        if width > MAX_COLUMNS or width * len(self.lines) > MAX_CELLS:
            self.fail(
                row,
                f"{width:,} columns in {len(self.lines):,} rows pass the limit of {MAX_COLUMNS:,} "
                f"columns or {MAX_CELLS:,} cells; leave out the columns that are not needed",
            )

    @cached_property
    def decimal_comma(self) -> bool:
        """Whether some cell shows that the table writes 1.5 as 1,5."""
        sample = (cell.strip() for column in self.cells for cell in spread(column, 1000))
        return self.separator in ";\t|" and any(map(DECIMAL_COMMA.fullmatch, sample))

    def text(self, place: int) -> list[str]:
        return list(map(str.strip, self.cells[place]))

    def values(self, place: int) -> Sequence[Any]:
        """Give a column with the types that the file has, which for text are strings."""
        return self.text(place)

    def column(self, place: int, *, is_text: bool) -> Column:
        """Give a column for the workers. `is_text` settles it where the table has no types."""
        cells = self.text(place)
        return Texts(cells) if is_text else of_cells(cells, decimal_comma=self.decimal_comma)

    def row(self, row: int) -> dict[str, Any]:
        titled = zip(self.titles, self.cells, strict=False)
        return {title: cells[row].strip() for title, cells in titled if title}


class Cells(Sequence[str]):
    """Values as the text that a CSV would hold. It is made on use, as few columns are needed."""

    def __init__(self, count: int, values: Callable[[slice], list[Any]]) -> None:
        self._count, self._values = count, values

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, slice):
            return [self[row] for row in range(self._count)[rows]]
        return cell_text(self._values(slice(rows, rows + 1))[0])

    def __iter__(self) -> Iterator[str]:
        for start in range(0, self._count, _CELLS_AT_ONCE):
            yield from map(cell_text, self._values(slice(start, start + _CELLS_AT_ONCE)))


class ObjectTable(Table):
    """A table of Python values, as JSON holds them. Its entries are all dicts, or all lists."""

    def __init__(self, name: str, entries: Sequence[Any]) -> None:
        super().__init__(name, [], [], range(1, len(entries) + 1), "entry")
        self._entries = entries
        if isinstance(entries[0], Mapping):
            self.titles = list({key: None for entry in entries for key in entry})
            self.check_size(len(self.titles))
            self._columns = [[entry.get(key) for entry in entries] for key in self.titles]
        else:
            self.check_size(width := max(map(len, entries)))
            self._columns = [[e[p] if p < len(e) else None for e in entries] for p in range(width)]
        self.cells = [Cells(len(entries), column.__getitem__) for column in self._columns]

    def values(self, place: int) -> Sequence[Any]:
        return self._columns[place]

    def column(self, place: int, *, is_text: bool) -> Column:
        return of_values(self._columns[place])

    def row(self, row: int) -> dict[str, Any]:
        return dict(self._entries[row])
