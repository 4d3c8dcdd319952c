"""An annotation list as a catalogue."""

import os
import re
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import warn_user
from gpuload._formats.tables.arrow import ArrowTable, held_table
from gpuload._formats.tables.rows import Rows, quoted, spread
from gpuload._formats.tables.text import NOT_IN_A_PATH
from gpuload._io.paths import PathList
from gpuload._sources.annotations import kinetics
from gpuload._sources.annotations.class_maps import ClassMap, given_class_map
from gpuload._sources.annotations.events import unfold
from gpuload._sources.annotations.first_release import first_labels
from gpuload._sources.annotations.labels import read_labels
from gpuload._sources.annotations.locating import URL, Ambiguous, Found, Tree
from gpuload._sources.annotations.roles import check_columns
from gpuload._sources.annotations.spans import read_spans
from gpuload._sources.annotations.splits import read_rows
from gpuload._sources.annotations.whole_rows import listed_rows
from gpuload._sources.annotations.writing import ESCAPED_TITLE
from gpuload._sources.catalogue import Catalogue
from gpuload._sources.files.search import is_video_name

_UNTIDY = re.compile(r"/(?:[/\n]|(?<=\./))")


def _tidy_paths(rows: Rows, tree: Tree) -> None:
    """Forward slashes, and paths under the root as seen from it, so that they survive a move."""
    paths, root = rows.cells["path"], os.path.join(tree.root, "")
    # Each fault is sought in all the paths at once, and only one that is there costs a loop.
    joined = "\n".join(["", *paths, ""])
    if "" in paths:
        rows.fail_at("path", "", "the path is missing; add it, or take the row out")
    if "\\" in joined:
        paths, joined = [path.replace("\\", "/") for path in paths], joined.replace("\\", "/")
    if "~" in joined:
        paths = list(map(os.path.expanduser, paths))
    if _UNTIDY.search(joined):
        paths = [path if URL.match(path) else os.path.normpath(path) for path in paths]
    if "\n" + root in joined:
        paths = [path.removeprefix(root) for path in paths]
    if escaped := rows.titles.get("path") == ESCAPED_TITLE:
        paths = [unquote(path, errors="surrogateescape") for path in paths]
    rows.cells["path"] = paths
    if escaped or not joined.isascii() or "\0" in joined:
        for path in filter(NOT_IN_A_PATH.search, paths):
            rows.fail_at("path", path, f"{quoted(path)} cannot be the name of a file")


def _locate(rows: Rows, names: list[str], tree: Tree) -> Found:
    try:
        return tree.locate(names, rows.cells.get("label"))
    except Ambiguous as error:
        name, (one, other) = error.args
        rows.fail(
            names.index(name),
            f"{quoted(name)} is in both {quoted(one)} and {quoted(other)} under {tree.root}; put "
            "its folder in the list, or give that folder as the source",
        )


def _from_the_root(rows: Rows, tree: Tree) -> list[str]:
    """The paths of Hugging Face's `metadata` files start at the file's own folder."""
    listed, (folder, name) = rows.cells["path"], os.path.split(rows.file)
    if name.startswith("metadata.") and folder.startswith(root := os.path.join(tree.root, "")):
        below = [os.path.join(folder.removeprefix(root), path) for path in listed]
        if not any(tree.as_listed(spread(listed, 64))) and any(tree.as_listed(spread(below, 64))):
            return below
    return listed


def _find(rows: Rows, tree: Tree) -> tuple[list[str], Found, bool]:
    """The name of each clip, where it lies, and whether it is already cut to the list's times."""
    listed = _from_the_root(rows, tree)
    found = _locate(rows, listed, tree)
    # Kinetics' clips lie under the names that their times give, or under their bare ids.
    youtube = kinetics.has_youtube_ids(rows)
    if (youtube or not any(found)) and (names := kinetics.cut_names(rows)):
        cut = _locate(rows, names, tree)
        if youtube or any(cut):
            return names, [a or b for a, b in zip(cut, found, strict=True)], True
    if (
        "id" in rows.cells
        and not any(found)
        and any(by_id := _locate(rows, rows.cells["id"], tree))
    ):
        return rows.cells["id"], by_id, False
    if not any(found):  # ActivityNet's files have a prefix that its ids lack.
        names = [f"v_{name}" for name in listed]
        if any(prefixed := _locate(rows, names, tree)):
            return names, prefixed, False
    return listed, found, False


def _class_names(rows: Rows) -> ClassMap | None:
    """Those that a Hugging Face table has for its labels."""
    title = rows.titles.get("label") or rows.titles.get("labels") or ""
    names = rows.table.class_names(title) if isinstance(rows.table, ArrowTable) else None
    return ClassMap(tuple(map(str, names)), len(names), 0, rows.file) if names else None


def read_annotations(
    path: Any,
    tree: Tree,
    *,
    classes: Any = None,
    columns: Any = None,
    split: Any = None,
    keep: tuple[str, ...] = (),
) -> tuple[Catalogue, NDArray[np.bool_]]:
    """The clips that the list at `path`, or that table, names, and which of them `tree` lacks.

    The list and its class maps are read through the tree's volume.
    """
    if not isinstance(split, str | None):
        raise TypeError(f"split must be a name such as 'train' or 'test1', not {split!r}")
    given = None if classes is None else given_class_map(classes, tree.volume)
    columns = check_columns(columns)._replace(kept=keep)
    if not isinstance(path, str | ArrowTable):
        path = ArrowTable("the table", held_table(path))
    rows, kept = unfold(*read_rows(path, columns, split, tree))
    _tidy_paths(rows, tree)
    labels, names = read_labels(rows, given or _class_names(rows), tree, kept)
    rows = rows if kept is None else rows.select(kept)

    listed, found, cut_out = _find(rows, tree)
    # URLs stand as they are, unless the source holds their downloads.
    if "://" in "\n".join(listed):
        urls = [row for row, name in enumerate(listed) if URL.match(name)]
        downloaded = any(found[row] for row in urls)
        for row in urls:
            if downloaded:
                listed[row] = os.path.normpath(listed[row])
            else:
                found[row] = listed[row]
    present = list(filter(None, found))
    if not present:
        raise FileNotFoundError(
            f"none of the {len(rows):,} clips in {rows.file} is under {tree.root}, starting with "
            f"{quoted(listed[0])} ({rows.unit} {rows.lines[0]}); give the folder that holds "
            "them as the source, or columns= if that is not a path"
        )
    of_videos = any(map(is_video_name, spread(present, 64)))
    spans = (None, False) if cut_out else read_spans(rows, of_videos)
    for doubt in rows.doubts:
        warn_user(doubt)
    absent = np.zeros(len(rows), bool)
    if len(present) < len(rows):
        absent = np.array([name is None for name in found])
        present = [a or b for a, b in zip(found, listed, strict=True)]
    paths = PathList(tree.root, present)
    catalogue = Catalogue(
        paths, labels, names, *spans, listed_rows(path, rows, columns, split, tree, paths)
    )
    if isinstance(path, str):
        reading = path, columns, split, given, tree.on_disk, tree.volume
        catalogue.first_labels = partial(first_labels, *reading)
    return catalogue, absent
