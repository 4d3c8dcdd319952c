"""`Clips.rows`, and the columns that `keep=` passes on to the batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import LoaderError
from gpuload._formats.tables.columns import Column
from gpuload._formats.tables.table import Table
from gpuload._io.paths import SharesArrays


class Held:
    """A table in memory. It stays in the process that it was given to."""

    def __init__(self, table: Table | None = None) -> None:
        self._table = table

    def __call__(self) -> Table:
        if self._table is None:
            raise LoaderError(
                "a table in memory does not travel with its Clips; use rows in the process that "
                "made them, or give the table as a file"
            )
        return self._table

    def __reduce__(self) -> tuple[Any, ...]:
        return Held, ()

    def __deepcopy__(self, memo: Any) -> "Held":
        return self


@dataclass(eq=False, repr=False)
class ListedRows(SharesArrays, Sequence[dict[str, Any]]):
    """Clip i comes from row `positions[i]` of the table and of each `kept` column.

    Whole rows take much memory and are seldom wanted, so `read` gets them again on first use.
    """

    positions: range | NDArray[Any]
    kept: dict[str, Column]
    read: Callable[[], Table]

    @cached_property
    def _table(self) -> Table:
        return self.read()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_table"}

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        position = int(self.positions[index])
        return self._table.row(position)

    def __repr__(self) -> str:
        return f"<the rows of {len(self)} clips>"

    def select(self, clips: NDArray[Any]) -> "ListedRows":
        return replace(self, positions=np.asarray(self.positions)[clips])
