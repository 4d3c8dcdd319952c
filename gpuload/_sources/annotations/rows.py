"""The entries of a list by role, column by column, so that a million of them are read quickly."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

from gpuload._formats.tables.table import Table
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.presets import NO_PRESET, Preset
from gpuload._sources.annotations.roles import Options, Order


class Unclear(ValueError):
    """A list has several readings. `readings` has a value of `columns=` for each."""

    def __init__(self, message: str, readings: Iterable[Any]) -> None:
        super().__init__(message)
        self.readings = list(readings)


@dataclass
class Rows:
    """`cells` has the text of each role, and `titles` what the file calls its column.

    `order` has the role of each column where roles go by position. `stated` has the roles that the
    user gave, `splits` the names of the wanted split unless all rows are, and `warnings` what the
    user is told once the whole list is read.
    """

    table: Table
    lines: Sequence[int]
    options: Options
    tree: Tree
    preset: Preset = NO_PRESET
    cells: dict[str, list[str]] = field(default_factory=dict)
    titles: dict[str, str] = field(default_factory=dict)
    order: Order = ()
    stated: frozenset[str] = frozenset()
    splits: set[str] | None = None
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def file(self) -> str:
        return self.table.name

    def wanted(self) -> Sequence[int]:
        """Give the rows of the wanted split."""
        if self.splits is None:
            return range(len(self))
        return [row for row, name in enumerate(self.cells["split"]) if name in self.splits]

    def where(self, row: int) -> str:
        return f"{self.file}, {self.table.unit} {self.lines[row]}"

    def fail(self, row: int, message: str) -> NoReturn:
        raise ValueError(f"{self.where(row)}: {message}") from None

    def fail_at(self, role: str, cell: str, message: str) -> NoReturn:
        """Blame the first row that has this cell."""
        self.fail(self.cells[role].index(cell), message)

    def unclear(self, row: int, problem: str, readings: Iterable[Any]) -> NoReturn:
        raise Unclear(f"{self.where(row)}: {problem}", readings) from None

    def reading(self, changes: Mapping[str, str | None]) -> Any:
        """Give the `columns=` under which the column of each of these roles has its new one."""
        if self.order:
            return tuple(changes.get(role or "", role) for role in self.order)
        others = {role: t for role, t in self.options.argument().items() if role not in changes}
        return others | {new or old: new and self.titles[old] for old, new in changes.items()}

    def fill(self, places: Mapping[str, list[int]]) -> "Rows":
        """Take the columns that have a role. Several columns of one role are joined."""
        table = self.table
        for role, chosen in places.items():
            if chosen[-1] >= (width := len(table.cells)):
                self.fail(0, f"there are {width} columns, but {role!r} is number {chosen[-1] + 1}")
            if len(chosen) == 1:
                self.cells[role] = table.text(chosen[0])
            else:
                joint = {"target": " ", "id": "/"}.get(role, ";")
                parts = zip(*map(table.text, chosen), strict=True)
                self.cells[role] = [joint.join(cells).strip(joint) for cells in parts]
            if chosen[0] < len(table.titles):
                self.titles[role] = table.titles[chosen[0]].strip()
        return self

    def select(self, rows: Sequence[int]) -> "Rows":
        cells = {role: [column[row] for row in rows] for role, column in self.cells.items()}
        return replace(self, lines=[self.lines[row] for row in rows], cells=cells)
