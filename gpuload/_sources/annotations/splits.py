"""The rows of a list, or of HMDB51's or UCF101's folder of lists, and those of one split."""

import os
import re

from gpuload._formats.tables.arrow import PARQUET_SUFFIXES, ArrowTable
from gpuload._formats.tables.delimited import content_lines, table_lines, unquoted
from gpuload._formats.tables.json_values import is_json
from gpuload._formats.tables.rows import SUMMARY, Rows, quoted, spread
from gpuload._formats.tables.text import loose_name, read_text
from gpuload._io.volume import Volume
from gpuload._sources.annotations.delimited import read_delimited, separator_of
from gpuload._sources.annotations.json_lists import read_json
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import Columns
from gpuload._sources.annotations.spaced import read_spaced
from gpuload._sources.annotations.typed import parquet_table, read_typed
from gpuload._sources.files.search import VIDEO_SUFFIX_PATTERN

_HMDB_FILE = re.compile(r"([^.].*)_test_split(\d)\.txt", re.IGNORECASE)
_HMDB_SUBSETS = {"0": "unused", "1": "train", "2": "test"}
_UCF_FILE = re.compile(r"(train|test)list0?(\d)\.txt", re.IGNORECASE)
_MORE_THAN_A_PATH = re.compile(VIDEO_SUFFIX_PATTERN + r'[\s,;|]|"')


def _without_quotes(lines: list[str], columns: Columns, tree: Tree) -> list[str]:
    """Opens the lines that are wholly in quotes, unless those hold just paths."""
    inner = {
        row: text for row, line in enumerate(lines) if line[0] in "\"'" and (text := unquoted(line))
    }
    if len(inner) <= len(lines) / 2:
        inner = {row: text for row, text in inner.items() if _MORE_THAN_A_PATH.search(text)}
    if not inner or (len(columns.in_order) < 2 and tree.holds_any(spread([*inner.values()], 200))):
        return lines
    return [inner.get(row, line) for row, line in enumerate(lines)]


def _without_totals(rows: Rows, tree: Tree) -> Rows:
    paths, end = rows.cells["path"], len(rows)
    while end > 1 and SUMMARY.fullmatch(paths[end - 1]) and not tree.holds_any([paths[end - 1]]):
        end -= 1
    if end == len(rows):
        return rows
    rows.warn(end, f"{quoted(paths[end])} is no clip, and is left out as the table's summary")
    return rows.select(list(range(end)))


def _read_list(file: str, columns: Columns, tree: Tree) -> Rows:
    """Text is read by what it holds, whatever its suffix."""
    if file.lower().endswith(PARQUET_SUFFIXES):
        return read_typed(parquet_table(file, [file], tree.volume), columns)
    text = read_text(file, volume=tree.volume)
    if is_json(text):
        return read_json(file, text, columns)
    rows, lines, declared = table_lines(file, text)
    if not lines:
        raise ValueError(f"{file} lists no clips")
    lines = _without_quotes(lines, columns, tree)
    if separator := declared or separator_of(lines, columns, tree):
        rows.separator = separator
        return _without_totals(read_delimited(rows, lines, columns, tree), tree)
    return read_spaced(rows, list(map(str.strip, lines)), columns, tree)


def _hmdb_rows(file: str, volume: Volume) -> Rows | None:
    """The rows of one class's split file, or None if the file holds something else."""
    name = _HMDB_FILE.fullmatch(os.path.basename(file))
    if not name:
        return None
    rows, lines = content_lines(file, read_text(file, volume=volume))
    entries = [line.rsplit(None, 1) for line in lines]
    if not all(
        len(entry) == 2
        and entry[0].lower().endswith(".avi")
        and "/" not in entry[0]
        and entry[1] in _HMDB_SUBSETS
        for entry in entries
    ):
        return None
    rows.cells = {
        "path": [path for path, _ in entries],
        "label": [name[1]] * len(entries),
        "split": [_HMDB_SUBSETS[subset] + name[2] for _, subset in entries],
    }
    return rows


def sibling_classes(rows: Rows) -> set[str]:
    """The classes of all HMDB51 split files beside this one, so that labels agree among them."""
    folder, name = os.path.split(rows.file)
    if not (_HMDB_FILE.fullmatch(name) and rows.volume.is_folder(folder)):
        return set()
    matches = map(_HMDB_FILE.fullmatch, rows.volume.names(folder))
    return {match[1] for match in matches if match}


def choose_split(offered: set[str], split: str | None, where: str) -> set[str]:
    """The names that `split` means: "train" also picks "train1" if there is no "train2"."""
    if split is None and len(set(map(loose_name, offered))) == 1:
        return offered
    wanted = loose_name(split or "")
    chosen = {name for name in offered if split and loose_name(name) == wanted}
    if not chosen and split == "all":
        return offered
    if not chosen and split:
        numbered = {name for name in offered if loose_name(name).rstrip("0123456789") == wanted}
        chosen = numbered if len(set(map(loose_name, numbered))) == 1 else set()
    if not chosen:
        spellings = {loose_name(name): name for name in sorted(offered)}
        choices = ", ".join(quoted(name) for name in sorted(spellings.values())[:12])
        problem = f"has no split {split!r}" if split else "holds several splits"
        raise ValueError(f"{where} {problem}; give split= one of {choices}")
    return chosen


def _read_folder(folder: str, columns: Columns, split: str | None, tree: Tree) -> Rows:
    names = sorted(tree.volume.names(folder))
    lists = {m[1].lower() + m[2]: m[0] for m in map(_UCF_FILE.fullmatch, names) if m}
    if lists:
        chosen, *more = choose_split(set(lists), split, folder)
        if more:
            raise ValueError(f"the lists in {folder} overlap; give split={chosen!r} or another")
        return _read_list(os.path.join(folder, lists[chosen]), columns, tree)
    files = [os.path.join(folder, name) for name in names if _HMDB_FILE.fullmatch(name)]
    parts = [
        os.path.join(folder, name)
        for name in names
        if name.lower().endswith(PARQUET_SUFFIXES) and name[0] not in "._"
    ]
    if parts and not files:
        return read_typed(parquet_table(folder, parts, tree.volume), columns)
    if not files:
        raise ValueError(
            f"annotations {folder} is a folder, but holds no <class>_test_split1.txt, "
            "trainlist01.txt or Parquet; give the list itself"
        )
    lines: list[int] = []
    joined = Rows(folder, lines, {"path": [], "label": [], "split": []})
    for file in files:
        if (rows := _hmdb_rows(file, tree.volume)) is None:
            raise ValueError(f"each line of {file} must be a name ending in .avi, then 0, 1 or 2")
        lines += rows.lines
        for role, cells in rows.cells.items():
            joined.cells[role] += cells
    if not lines:
        raise ValueError(f"the files in {folder} list no clips")
    return joined


def read_rows(
    path: str | ArrowTable, columns: Columns, split: str | None, tree: Tree
) -> tuple[Rows, list[int] | None]:
    """All rows of a list or a folder of lists, and which of them `split` keeps, if not all."""
    if isinstance(path, ArrowTable):
        rows, path = read_typed(path, columns), path.name
    elif tree.volume.is_folder(path):
        rows = _read_folder(path, columns, split, tree)
        split = split if "split" in rows.cells else None
    else:
        rows = (
            None if columns.in_order or columns.by_title else _hmdb_rows(path, tree.volume)
        ) or _read_list(path, columns, tree)
    rows.stated, rows.volume = columns.roles, tree.volume
    if "split" not in rows.cells:
        if split not in (None, "all"):
            raise ValueError(
                f"split={split!r} was given, but {path} has no split column; leave it out, or name "
                "the column with columns={'split': title}"
            )
        return rows, None
    offered = set(rows.cells["split"])
    chosen = choose_split(offered, split, path)
    if chosen == offered:
        return rows, None
    return rows, [row for row, name in enumerate(rows.cells["split"]) if name in chosen]
