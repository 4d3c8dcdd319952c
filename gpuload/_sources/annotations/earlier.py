"""The labels that earlier releases may have read from a list, which went into their saved states.

They took a spare column for the label, parted names at marks, and looked at no other split. The
clips of such a list are still the same, so those states must open.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from gpuload._io.paths import PathList
from gpuload._sources.annotations.class_maps import ClassMap
from gpuload._sources.annotations.events import unfold
from gpuload._sources.annotations.labels import read_labels
from gpuload._sources.annotations.roles import LABEL_ROLES, role_of, says_text
from gpuload._sources.annotations.whole_rows import Read, Reread
from gpuload._sources.catalogue import Labels

_MOST_COLUMNS = 32


def _readings(read: Read, given: ClassMap | None, places: Iterable[int]) -> Iterator[Labels]:
    rows, kept, tree = read
    choices = [(rows, kept), unfold(replace(rows, cells=dict(rows.cells)), kept)]
    for place, role in itertools.product(places, ("label", "target")):
        cells = {"path": rows.cells["path"], role: rows.table.text(place)}
        titles = dict(zip([role], rows.table.titles[place:], strict=False))
        choices.append((replace(rows, cells=cells, titles=titles), kept))
    for chosen, among in choices:
        for marks in (";|,", ";|", "\0"):
            with suppress(ValueError):
                yield read_labels(chosen, given, tree, among, marks)[0]


def earlier_labels(
    read: Read, reread: Reread | None, given: ClassMap | None
) -> Callable[[PathList], Iterator[Labels]]:
    """Read a file again on demand. A table in memory does not travel, so read its one spare now."""
    rows = read[0]
    if reread:
        places = range(min(len(rows.table.cells), _MOST_COLUMNS))
        return partial(_from_file, reread, given, places)
    unused = {p: t for p, t in enumerate(rows.table.titles) if t not in rows.options.kept}
    spare = [p for p, t in unused.items() if not (role_of(t) or says_text(t) or t[:2] == "__")]
    had_label = len(spare) == 1 and rows.cells.keys().isdisjoint(LABEL_ROLES)
    return partial(_held, list(_readings(read, given, spare)) if had_label else [])


def _from_file(
    reread: Reread, given: ClassMap | None, places: range, paths: PathList
) -> Iterator[Labels]:
    return _readings(reread(paths, kept=()), given, places)


def _held(labels: list[Labels], _: PathList) -> Iterator[Labels]:
    return iter(labels)
