"""The labels that the first release read from a list, which went into its saved states.

It took captions for classes, and a cell of timed actions for classes with the times in their names.
The clips of such a list are still the same, so those states must open.
"""

import json
import re

from gpuload._formats.tables.rows import Rows
from gpuload._io.paths import PathList
from gpuload._io.volume import Volume
from gpuload._sources.annotations.class_maps import ClassMap
from gpuload._sources.annotations.class_names import Mapped
from gpuload._sources.annotations.labels import read_labels
from gpuload._sources.annotations.roles import Columns
from gpuload._sources.annotations.splits import read_rows
from gpuload._sources.annotations.whole_rows import tree_of
from gpuload._sources.catalogue import Labels


def first_labels(
    path: str,
    columns: Columns,
    split: str | None,
    given: ClassMap | None,
    on_disk: bool,
    volume: Volume,
    paths: PathList,
) -> Labels:
    """Read the list at `path` again, in which `paths` were found."""
    tree = tree_of(paths, on_disk, volume)
    rows, kept = read_rows(path, columns._replace(kept=()), split, tree)
    rows.stated |= {"label"}
    return read_labels(rows, given, tree, kept, _read_names)[0]


def _read_names(_: Rows, role: str, cells: list[str], __: Mapped) -> tuple[list[list[str]], bool]:
    sets = [_names(cell, ";|," if role == "labels" else ";|") for cell in cells]
    listed = any(cell[:2] in ('["', "['") for cell in cells)
    return sets, role == "labels" or listed or max(map(len, sets)) > 1


def _names(cell: str, marks: str) -> list[str]:
    if cell[:2] in ('["', "['") and cell[-1] == "]":
        try:
            return [str(name) for name in json.loads(cell)]
        except (ValueError, RecursionError):
            return [name.strip("'\" ") for name in cell[1:-1].split(",")]
    return [name for part in re.split(f"[{marks}]", cell) if (name := part.strip())]
