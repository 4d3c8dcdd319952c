"""Which class map a list follows, and whether it counts from 0 or from 1."""

import itertools
import os
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.rows import spread
from gpuload._formats.tables.text import loose_name
from gpuload._sources.annotations.class_maps import OWN_MAP_SUFFIX, ClassMap
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.rows import Rows

_MAX_CLASS_FOLDERS = 5000


def sorted_map(names: set[str], rows: Rows, tree: Tree) -> ClassMap:
    """Number the names in order, with any that the list lacks but the folders show."""
    if rows.preset.subsets:  # a list for each class
        lists = map(rows.preset.named, tree.volume.names(os.path.dirname(rows.file)))
        names |= {named["label"] for named in lists if named}
    folders = list(itertools.islice(tree.subfolders(), _MAX_CLASS_FOLDERS))
    listed = set(map(loose_name, names))
    if listed <= set(map(loose_name, folders)):
        names |= {
            folder
            for folder in folders
            if loose_name(folder) not in listed and tree.holds_clips(folder)
        }
    key = str.casefold if rows.preset.ignores_case and has_class(rows, 0) else str
    return ClassMap(tuple(sorted(sorted(names), key=key)), len(names), origin="the folders")


def has_class(rows: Rows, row: int) -> bool:
    """Tell whether a clip's own name holds its class, as in some published sets."""
    return re.search(rows.preset.clip_name, rows.cells["path"][row]) is not None


def names_classes(rows: Rows) -> bool:
    """Tell whether the paths name the classes: as in a search, by the folders under the source."""
    paths = rows.cells["path"]
    in_class_folders = all(path.count("/") == 1 and path[0] != "/" for path in paths)
    return in_class_folders or all(has_class(rows, row) for row in range(len(rows)))


def choose_map(maps: list[ClassMap], rows: Rows, role: str, used: set[Any]) -> ClassMap | None:
    def fits(found: ClassMap) -> bool:
        return all(
            found.find(label) is not None if isinstance(label, str) else label <= found.count
            for label in used
        )

    # A column "verb_class" follows "verb_classes.csv", and not "noun_classes.csv".
    topic = re.split(r"[\W_]", rows.titles.get(role, "").lower())[0]
    about = [found for found in maps if topic in re.split(r"[\W_]", found.origin.lower())[-4:]]
    maps = about if topic not in ("", "class", "label", "labels") and about else maps
    fitting = list({found.names: found for found in reversed(maps) if fits(found)}.values())
    if len({tuple(map(loose_name, found.names)) for found in fitting}) > 1:
        files = " and ".join(os.path.basename(found.origin) for found in fitting[::-1])
        raise ValueError(f"{rows.file} lies beside the class maps {files}; choose with classes=")
    # A map that does not fit is still chosen, so that the label outside it is reported. Only
    # "labels.csv" and the like may well be something else.
    meant = [m for m in maps if not os.path.basename(m.origin).lower().startswith("labels")]
    return next(iter(sorted(fitting, key=lambda found: found.first is None) or meant), None)


def _shown_by_paths(rows: Rows, firsts: NDArray[np.int64], known: ClassMap) -> int | None:
    """0 or 1, if the paths name their classes and so show where the numbers start."""
    shifts = set()
    for row in spread(range(len(rows)), 512):
        place = known.find(rows.preset.class_in(rows.cells["path"][row]))
        shifts.add(None if place is None else int(firsts[row]) - place)
    return shifts.pop() if shifts in ({0}, {1}) else None


def map_from_paths(rows: Rows, firsts: NDArray[np.int64], tree: Tree) -> ClassMap | None:
    """Names for numbers that have no class map, if each number has its own folder."""
    paths = rows.cells["path"]
    from_one = bool(rows.preset.first_class and rows.preset.named(rows.file) and firsts.min() > 0)
    numbers, places = np.unique(firsts, return_index=True)
    probes = [*places.tolist(), *spread(range(len(rows)), 2000)]
    pairs = {(int(firsts[row]), rows.preset.class_in(paths[row])) for row in probes}
    names = {name for _, name in pairs}
    if len(pairs) == len(numbers) == len(names) > from_one and "" not in names:
        by_name = sorted_map(names, rows, tree)
        shift = _shown_by_paths(rows, firsts, by_name)
        if shift == 0 or (shift == 1 and (from_one or has_class(rows, 0))):
            return by_name
        if numbers.tolist() == list(range(from_one, len(numbers) + from_one)) and len(names) > 1:
            return ClassMap(tuple(name for _, name in sorted(pairs)), len(names), int(from_one))
    return ClassMap((), 0, 1) if from_one else None


def first_number(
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
