"""The labels of a list, from 0 and alike for every split of a data set."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.rows import Rows, distinct, quoted, spread
from gpuload._sources.annotations.class_maps import MAX_CLASSES, ClassMap, maps_beside
from gpuload._sources.annotations.class_names import NameReader, is_no_label, read_names
from gpuload._sources.annotations.label_cells import read_cells
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.numbering import (
    UCF_CLIP,
    check_spelling,
    choose_map,
    class_in_path,
    first_number,
    map_from_paths,
    sorted_map,
)
from gpuload._sources.annotations.roles import LABEL_ROLES
from gpuload._sources.catalogue import Labels, LabelSets


def _is_mapped(rows: Rows, given: ClassMap | None, names: Iterable[str]) -> bool:
    maps, names = [given] if given else maps_beside(rows), list(names)
    return any(None not in map(found.find, names) for found in maps if found.names)


def read_labels(
    rows: Rows,
    given: ClassMap | None,
    tree: Tree,
    kept: list[int] | None,
    reader: NameReader = read_names,
) -> tuple[Labels, list[str]]:
    """The labels of the rows `kept`, or of all, and the names of the classes."""
    if is_no_label(rows, partial(_is_mapped, rows, given)):
        del rows.cells["label"]
    if kept is None:
        return _read_all(rows, given, tree, reader)
    role = next((role for role in LABEL_ROLES if role in rows.cells), None)
    if role and not any(rows.cells[role][row] for row in kept):
        return None, []
    # The other splits are numbered too, so that all agree. A test split may lack labels.
    wanted = set(kept)
    counted = [
        row for row in range(len(rows)) if row in wanted or not role or rows.cells[role][row]
    ]
    labels, names = _read_all(rows.select(counted), given, tree, reader)
    return None if labels is None else labels[np.searchsorted(counted, kept)], names


def _read_all(
    rows: Rows, given: ClassMap | None, tree: Tree, reader: NameReader
) -> tuple[Labels, list[str]]:
    role = next((role for role in LABEL_ROLES if any(rows.cells.get(role, ()))), None)
    if role is None:
        return _from_folders(rows, given, tree)
    # A million rows have few different cells, and each is read once.
    cells, chosen = distinct(rows.cells[role])
    # A cell that `classes=` names is one class, even if it looks like a number or a list.
    if given and not all(map(str.isdecimal, cells)) and set(cells) <= set(given.names):
        read: Any = [[cell] for cell in cells], False
    else:
        read = read_cells(rows, role, cells, partial(_is_mapped, rows, given), reader)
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
    known = given or choose_map(maps_beside(rows), rows, role, used)
    if any(isinstance(label, str) for label in used):
        if not (known and known.names):
            check_spelling(rows, role, cells, sets)
            known = sorted_map(used, rows, tree)
        places = {name: known.find(name) for name in used}
    else:
        if known is None and not several:
            known = map_from_paths(rows, np.array(sets, np.int64)[chosen, 0], tree)
        first = first_number(rows, sets, chosen, known)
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
    names = list(known.names if known else ())
    if several:
        return _label_sets(numbered, chosen, known.count if known else 0), names
    return np.array(numbered, np.int64)[chosen, 0], names


def _label_sets(sets: Sequence[list[int]], chosen: NDArray[np.int32], count: int) -> LabelSets:
    members = np.fromiter(itertools.chain.from_iterable(sets), np.int32)
    starts = np.cumsum([0, *map(len, sets)], dtype=np.int32)
    return LabelSets(chosen, starts, members, count or int(members.max(initial=0)) + 1)


def _from_folders(rows: Rows, given: ClassMap | None, tree: Tree) -> tuple[Labels, list[str]]:
    """A list without labels, such as UCF101's test list, may name the classes in its paths."""
    paths = rows.cells["path"]
    if rows.titles or not all(map(class_in_path, spread(paths, 64))):
        return None, list(given.names if given else ())
    rows.cells["label"] = [class_in_path(path) for path in paths]
    names, chosen = distinct(rows.cells["label"])
    maps = [given] if given and given.names else [] if given else maps_beside(rows)
    maps = [m for m in maps if m is given or any(m.find(name) is not None for name in names)]
    known = choose_map(maps, rows, "label", set(names))
    if known is None:
        # As in a searched folder, only the folders right under the source are classes.
        in_class_folders = all(path.count("/") == 1 and path[0] != "/" for path in paths)
        if not (in_class_folders or all(map(UCF_CLIP.search, paths))):
            return None, []
        known = sorted_map(set(names), rows, tree)
    places = [known.find(name) for name in names]
    if None in places:
        name = names[places.index(None)]
        rows.fail_at(
            "label",
            name,
            f"the folder {quoted(name)} is no class of {known.origin}; give the right classes=",
        )
    return np.array(places, np.int64)[chosen], list(known.names)
