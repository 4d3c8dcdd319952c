"""From a list's clips back to its table: the kept columns, and a way to the whole rows."""

from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from gpuload._base.errors import LoaderError
from gpuload._formats.tables.listed import Held, ListedRows
from gpuload._formats.tables.rows import Rows
from gpuload._formats.tables.table import Table
from gpuload._io.paths import PathList
from gpuload._io.pins import Pin
from gpuload._io.volume import Volume
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import Columns, says_text
from gpuload._sources.annotations.splits import read_rows
from gpuload._sources.annotations.titled import kept_places


def _read_again(
    path: str, identity: Hashable, columns: Columns, split: str | None, tree: Callable[[], Tree]
) -> Table:
    fresh = tree()
    if _identity(path, fresh) == identity and (
        table := read_rows(path, columns, split, fresh)[0].table
    ):
        return table
    raise LoaderError(f"{path} has changed since these clips were listed; make a new Clips")


def tree_of(paths: PathList, on_disk: bool, volume: Volume) -> Tree:
    return Tree(paths.root, None if on_disk else paths.names(), volume)


def _identity(path: str, tree: Tree) -> Hashable:
    if tree.volume.is_folder(path):
        return tree.volume.version(path)
    pin = Pin.of(tree.volume.blob(path))
    return pin.digest or pin.identity


def listed_rows(
    path: str | Table, rows: Rows, columns: Columns, split: str | None, tree: Tree, paths: PathList
) -> ListedRows | None:
    if (table := rows.table) is None:
        return None
    every = rows.lines is table.lines or rows.lines == table.lines
    positions = range(len(rows)) if every else np.searchsorted(table.lines, rows.lines)
    kept = {
        name: table.column(place, is_text=says_text(name))
        for name, place in kept_places(table.titles, columns, rows.file).items()
    }
    if not isinstance(path, str):
        return ListedRows(positions, kept, Held(table))
    # The tree's listings are large, so it is made again too.
    alike = partial(tree_of, paths, tree.on_disk, tree.volume)
    return ListedRows(
        positions, kept, partial(_read_again, path, _identity(path, tree), columns, split, alike)
    )
