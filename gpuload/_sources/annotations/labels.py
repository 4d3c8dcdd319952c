"""Numbering the classes of a list from 0, alike for every split of a data set."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gpuload._sources.annotations.class_maps import (
    MAX_CLASSES,
    OWN_MAP_SUFFIX,
    ClassMap,
    maps_beside,
)
from gpuload._sources.annotations.label_cells import read_cells
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import LABEL_ROLES
from gpuload._sources.annotations.rows import Rows, distinct, quoted, spread
from gpuload._sources.annotations.splits import sibling_classes
from gpuload._sources.annotations.text import composed, plain
from gpuload._sources.catalogue import LabelSets

Labels = NDArray[Any] | LabelSets | None

_UCF_CLIP = re.compile(r"(?:^|/)v_([A-Za-z]+)_g\d\d_c\d\d[^/]*$")
_UCF_TRAIN_LIST = re.compile(r"trainlist\d+\.txt", re.IGNORECASE)
_MAX_CLASS_FOLDERS = 5000


def _owner(path: str) -> str:
    """The class that a path names, or ""."""
    folders = path.rsplit("/", 2)[:-1]
    if folders and (len(folders) == 1 or not _UCF_CLIP.search(path)):
        return folders[-1]
    return match[1] if (match := _UCF_CLIP.search(path)) else ""


def _sorted_map(names: set[str], rows: Rows, tree: Tree) -> ClassMap:
    """Classes that this list lacks still take their numbers, if the folders show them."""
    names = {composed(name) for name in names} | sibling_classes(rows.file)
    folders = list(itertools.islice(tree.subfolders(), _MAX_CLASS_FOLDERS))
    listed = set(map(plain, names))
    if listed <= set(map(plain, folders)):
        names |= {
            folder for folder in folders if plain(folder) not in listed and tree.holds_clips(folder)
        }
    # UCF101 numbers "Hammering" before "HammerThrow".
    key = str.casefold if _UCF_CLIP.search(rows.cells["path"][0]) else str
    return ClassMap(tuple(sorted(sorted(names), key=key)), len(names), origin="the folders")


def _choose_map(maps: list[ClassMap], rows: Rows, role: str, used: set[Any]) -> ClassMap | None:
    def fits(found: ClassMap) -> bool:
        return all(
            found.find(label) is not None if isinstance(label, str) else label <= found.count
            for label in used
        )

    topic = re.split(r"[\W_]", rows.titles.get(role, "").lower())[0]
    about = [found for found in maps if topic in re.split(r"[\W_]", found.origin.lower())[-4:]]
    maps = about if topic not in ("", "class", "label", "labels") and about else maps
    fitting = list({found.names: found for found in reversed(maps) if fits(found)}.values())
    if len({tuple(map(plain, found.names)) for found in fitting}) > 1:
        files = " and ".join(os.path.basename(found.origin) for found in fitting[::-1])
        raise ValueError(f"{rows.file} lies beside the class maps {files}; choose with classes=")
    meant = [m for m in maps if not os.path.basename(m.origin).lower().startswith("labels")]
    return next(iter(sorted(fitting, key=lambda found: found.first is None) or meant), None)


def _shown_by_paths(rows: Rows, firsts: NDArray[np.int64], known: ClassMap) -> int | None:
    """0 or 1, if the paths name their classes and so show where the numbers start."""
    shifts = set()
    for row in spread(range(len(rows)), 512):
        place = known.find(_owner(rows.cells["path"][row]))
        shifts.add(None if place is None else int(firsts[row]) - place)
    return shifts.pop() if shifts in ({0}, {1}) else None


def _map_from_paths(rows: Rows, firsts: NDArray[np.int64], tree: Tree) -> ClassMap | None:
    """Names for numbers that have no class map, if each number has its own folder."""
    paths = rows.cells["path"]
    from_one = bool(_UCF_TRAIN_LIST.fullmatch(os.path.basename(rows.file))) and firsts.min() > 0
    numbers, places = np.unique(firsts, return_index=True)
    probes = [*places.tolist(), *spread(range(len(rows)), 2000)]
    pairs = {(int(firsts[row]), _owner(paths[row])) for row in probes}
    names = {name for _, name in pairs}
    if len(pairs) == len(numbers) == len(names) > from_one and "" not in names:
        by_name = _sorted_map(names, rows, tree)
        shift = _shown_by_paths(rows, firsts, by_name)
        if shift == 0 or (shift == 1 and (from_one or _UCF_CLIP.search(paths[0]))):
            return by_name
        if numbers.tolist() == list(range(from_one, len(numbers) + from_one)) and len(names) > 1:
            return ClassMap(tuple(name for _, name in sorted(pairs)), len(names), int(from_one))
    return ClassMap((), 0, 1) if from_one else None


def _first_number(
    rows: Rows, sets: list[list[int]], chosen: NDArray[Any], known: ClassMap | None
) -> int:
    """The number that the list gives to the first class."""
    if known is None:
        return 0
    if known.origin.endswith(OWN_MAP_SUFFIX):
        return known.first or 0
    firsts = np.array([labels[0] if labels else -1 for labels in sets])[chosen]
    shown = _shown_by_paths(rows, firsts, known) if known.names else None
    if shown is not None:
        return shown
    return int(known.first == 1 and not any(0 in labels for labels in sets))


def read_labels(
    rows: Rows, given: ClassMap | None, tree: Tree, kept: list[int] | None
) -> tuple[Labels, list[str]]:
    """The labels of the rows `kept`, or of all, and the names of the classes."""
    role = next((role for role in LABEL_ROLES if role in rows.cells), None)
    if kept is None:
        return _read_all(rows, given, tree)
    if role and not any(rows.cells[role][row] for row in kept):
        return None, []
    # The other splits are numbered too, so that all agree. A test split may lack labels.
    wanted = set(kept)
    counted = [
        row for row in range(len(rows)) if row in wanted or not role or rows.cells[role][row]
    ]
    labels, names = _read_all(rows.select(counted), given, tree)
    places = np.searchsorted(counted, kept)
    if isinstance(labels, LabelSets):
        return replace(labels, chosen=labels.chosen[places]), names
    return None if labels is None else labels[places], names


def _read_all(rows: Rows, given: ClassMap | None, tree: Tree) -> tuple[Labels, list[str]]:
    role = next((role for role in LABEL_ROLES if any(rows.cells.get(role, ()))), None)
    if role is None:
        return _from_folders(rows, given, tree)
    cells, chosen = distinct(rows.cells[role])
    if given and not all(map(str.isdecimal, cells)) and set(cells) <= set(given.names):
        read: Any = [[cell] for cell in cells], False
    else:
        read = read_cells(rows, role, cells)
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
    known = given or _choose_map(maps_beside(rows.file), rows, role, used)
    if any(isinstance(label, str) for label in used):
        known = known if known and known.names else _sorted_map(used, rows, tree)
        places = {name: known.find(name) for name in used}
    else:
        if known is None and not several:
            known = _map_from_paths(rows, np.array(sets, np.int64)[chosen, 0], tree)
        first = _first_number(rows, sets, chosen, known)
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
    if rows.titles or not all(map(_owner, spread(paths, 64))):
        return None, list(given.names if given else ())
    rows.cells["label"] = [_owner(path) for path in paths]
    names, chosen = distinct(rows.cells["label"])
    maps = [given] if given and given.names else [] if given else maps_beside(rows.file)
    maps = [m for m in maps if m is given or any(m.find(name) is not None for name in names)]
    known = _choose_map(maps, rows, "label", set(names))
    if known is None:
        # As in a searched folder, only the folders right under the source are classes.
        in_class_folders = all(path.count("/") == 1 and path[0] != "/" for path in paths)
        if not (in_class_folders or all(map(_UCF_CLIP.search, paths))):
            return None, []
        known = _sorted_map(set(names), rows, tree)
    places = [known.find(name) for name in names]
    if None in places:
        name = names[places.index(None)]
        rows.fail_at(
            "label",
            name,
            f"the folder {quoted(name)} is no class of {known.origin}; give the right classes=",
        )
    return np.array(places, np.int64)[chosen], list(known.names)
