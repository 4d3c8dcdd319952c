"""From a list's clips back to its table: the kept columns, and a way to the whole rows."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from gpuload._base.errors import LoaderError
from gpuload._formats.tables.listed import Held, ListedRows
from gpuload._formats.tables.table import Table
from gpuload._io.paths import PathList
from gpuload._io.pins import Pin
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import Options, says_text
from gpuload._sources.annotations.rows import Rows
from gpuload._sources.annotations.splits import read_rows
from gpuload._sources.annotations.titled import kept_places

Read = tuple[Rows, list[int] | None, Tree]  # all rows, those of the split, and where the clips lie


class Reread:
    """Reads a list again. The tree's listings are large, so that is made again too."""

    def __init__(self, path: str, options: Options, tree: Tree) -> None:
        self._path, self._options = path, options
        self._on_disk, self._volume = tree.on_disk, tree.volume

    def __call__(self, paths: PathList, **changes: Any) -> Read:
        tree = Tree(paths.root, None if self._on_disk else paths.names(), self._volume)
        return *read_rows(self._path, self._options._replace(**changes), tree), tree

    def identity(self) -> Hashable:
        if self._volume.is_folder(self._path):
            return self._volume.version(self._path)
        pin = Pin.of(self._volume.blob(self._path))
        return pin.digest or pin.identity

    def table(self, identity: Hashable, paths: PathList) -> Table:
        if self.identity() != identity:
            raise LoaderError(
                f"{self._path} has changed since these clips were listed; make a new Clips"
            )
        return self(paths)[0].table


def listed_rows(rows: Rows, reread: Reread | None, paths: PathList) -> ListedRows | None:
    if not (table := rows.table).titles:
        return None
    every = rows.lines is table.lines or rows.lines == table.lines
    positions = range(len(rows)) if every else np.searchsorted(table.lines, rows.lines)
    kept = {
        name: table.column(place, is_text=says_text(name))
        for name, place in kept_places(table, rows.options.kept).items()
    }
    read = partial(reread.table, reread.identity(), paths) if reread else Held(table)
    return ListedRows(positions, kept, read)
