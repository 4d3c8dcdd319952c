"""The labels of a list, from 0 and alike for every split of a data set."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.arrow import ArrowTable
from gpuload._formats.tables.rows import distinct, quoted
from gpuload._sources.annotations import label_cells, numbering
from gpuload._sources.annotations.class_maps import MAX_CLASSES, ClassMap, lists_clips, maps_beside
from gpuload._sources.annotations.events import unfold
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import LABEL_ROLES, Options
from gpuload._sources.annotations.rows import Rows
from gpuload._sources.annotations.splits import other_splits, read_list
from gpuload._sources.annotations.values import all_classes
from gpuload._sources.catalogue import Labels, LabelSets


def _is_mapped(maps: list[ClassMap], names: Iterable[str]) -> bool:
    names = list(names)
    return any(None not in map(found.find, names) for found in maps if found.names)


def _of_other_splits(rows: Rows, role: str, tree: Tree) -> Iterator[Any]:
    """Give the classes in the lists of the other splits, where those read as this one does.

    With no `role`, the classes are those that the paths name.
    """
    marks = ";|," if role == "labels" else "\0"
    options = rows.options._replace(kept=())
    if isinstance(rows.table, ArrowTable) and role in rows.titles:  # Its videos may be no paths.
        options = Options((), {"path": [rows.titles[role]], role: [rows.titles[role]]})
    for file in other_splits(rows.file, tree.volume):
        with suppress(ValueError, IsADirectoryError, PermissionError):
            other = unfold(read_list(file, options, tree), None)[0]
            if not role and numbering.names_classes(other):
                yield from set(map(other.preset.class_in, other.cells["path"]))
            for found in other.cells.keys() & LABEL_ROLES if role else ():
                read = label_cells.read_cells(
                    other, found, [*{*other.cells[found]}], lambda _: marks
                )
                yield from itertools.chain(*read[0]) if isinstance(read, tuple) else ()


def read_labels(
    rows: Rows, given: ClassMap | None, tree: Tree, kept: list[int] | None, earlier: str = ""
) -> tuple[Labels, list[str]]:
    """Give the labels of the rows `kept`, or of all, and the names of the classes.

    With `earlier`, read as earlier releases did: part names at these marks, trust any class map,
    and look at no other split.
    """
    if kept is None:
        return _read_all(rows, given, tree, earlier)
    role = next((role for role in LABEL_ROLES if role in rows.cells), None)
    if role and not any(rows.cells[role][row] for row in kept):
        return None, []
    # The other splits are numbered too, so that all agree. A test split may lack labels.
    wanted = set(kept)
    counted = [
        row for row in range(len(rows)) if row in wanted or not role or rows.cells[role][row]
    ]
    labels, names = _read_all(rows.select(counted), given, tree, earlier)
    return None if labels is None else labels[np.searchsorted(counted, kept)], names


def _read_all(
    rows: Rows, given: ClassMap | None, tree: Tree, earlier: str
) -> tuple[Labels, list[str]]:
    role = next((role for role in LABEL_ROLES if any(rows.cells.get(role, ()))), "")
    if not role and (rows.titles or not rows.preset.class_in(rows.cells["path"][0])):
        return None, list(given.names if given else ())
    maps = [given] if given else maps_beside(rows, tree)
    maps = [m for m in maps if given or earlier or not lists_clips(m, rows, tree)]
    mapped, by_folder = partial(_is_mapped, maps), not role
    if by_folder:
        role, rows.cells["label"] = "label", list(map(rows.preset.class_in, rows.cells["path"]))
    # A million rows have few different cells, and each is read once.
    cells, chosen = distinct(rows.cells[role])
    if by_folder:
        maps = [found for found in maps if set(map(found.find, cells)) != {None}]
        if "" in cells or not (maps or numbering.names_classes(rows)):
            return None, list(given.names if given else ())
    # A cell that `classes=` names is one class, even if it looks like a number or a list.
    if by_folder or (given and not all(map(str.isdecimal, cells)) and {*cells} <= {*given.names}):
        read: Any = [[cell] for cell in cells], False
    else:
        marks = partial(label_cells.marks_between_names, rows, role, mapped=mapped)
        read = label_cells.read_cells(rows, role, cells, (lambda _: earlier) if earlier else marks)
    if isinstance(read, np.ndarray):
        return read[chosen], list(given.names if given else ())
    sets, several = read
    if not several and [] in sets:
        rows.fail_at(
            role,
            cells[sets.index([])],
            "the label is missing; add it, take the row out, or call the column 'labels' if a "
            "clip may have any number of them",
        )
    used = {label for labels in sets for label in labels}
    known = given or numbering.choose_map(maps, rows, role, used)
    elsewhere = () if earlier else _of_other_splits(rows, "" if by_folder else role, tree)
    if any(isinstance(label, str) for label in used):
        if not (known and known.names):
            names = all_classes(sets, elsewhere, label_cells.blaming(rows, role, cells))
            known = numbering.sorted_map(names, rows, tree)
        places = {name: known.find(name) for name in used}
    else:
        if known is None and not several:
            known = numbering.map_from_paths(rows, np.array(sets, np.int64)[chosen, 0], tree)
        first = numbering.first_number(rows, sets, chosen, known)
        count = (known and known.count) or (MAX_CLASSES if several else 2**53)
        # A single negative label is the usual mark of a clip to ignore.
        places = {n: n - first for n in used if first <= n < count + first}
        places |= {n: n for n in used if n < 0 and not several}
    for cell, labels in zip(cells, sets, strict=True):
        for label in labels:
            if places.get(label) is None:
                within = f"the {known.count} classes of {known.origin}" if known else "range"
                rows.fail_at(
                    role,
                    cell,
                    f"the label {quoted(str(label))} is outside {within}; correct it, or give the "
                    "right map, the names or their number as classes=",
                )
    numbered = [[cast(int, places[label]) for label in labels] for labels in sets]
    classes = list(known.names if known else ())
    if several:
        width = known.count if known else 0
        if not width:  # The other splits may have higher numbers.
            others = (n for n in elsewhere if isinstance(n, int) and n < MAX_CLASSES)
            width = max(itertools.chain([0], *numbered, others)) + 1
        return _label_sets(numbered, chosen, width), classes
    return np.array(numbered, np.int64)[chosen, 0], classes


def _label_sets(sets: Sequence[list[int]], chosen: NDArray[np.int32], count: int) -> LabelSets:
    members = np.fromiter(itertools.chain.from_iterable(sets), np.int32)
    starts = np.cumsum([0, *map(len, sets)], dtype=np.int32)
    return LabelSets(chosen, starts, members, count)
