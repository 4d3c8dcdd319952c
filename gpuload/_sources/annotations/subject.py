"""How the table reader tells the titles and the entries of a list of clips, in text and in JSON."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

from gpuload._formats.tables.reading import Subject
from gpuload._formats.tables.rows import quoted
from gpuload._formats.tables.table import MAX_COLUMNS, ObjectTable, Table
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import Options, role_of, title_key
from gpuload._sources.annotations.spaced import split_spaced
from gpuload._sources.files.search import is_video_name

_WRAPPERS = ("annotations", "data", "videos", "clips", "samples", "items", "records", "database")


def _is_wrapped(value: Any) -> bool:
    """Whether this maps clips to their labels, and is not one clip's own object."""
    return isinstance(value, dict) and (
        len(value) > 1 or any(isinstance(entry, dict) for entry in value.values())
    )


def _are_clips(value: Any, options: Options) -> bool:
    """Tell a list of clips from a video's actions, which have a label but no path."""
    if not (isinstance(value, list) and value and isinstance(first := value[0], dict)):
        return False
    found = set(map(role_of, first))
    named = "path" in found | options.roles or any(map(is_video_name, map(str, first.values())))
    return named or "label" not in found


def _entries(data: Any, options: Options) -> list[Any]:
    if not isinstance(data, dict):
        return data if isinstance(data, list) else []
    tables = {k: v for k, v in data.items() if _are_clips(v, options)}
    for key in _WRAPPERS:
        if key in tables or _is_wrapped(data.get(key)):
            return _entries(data[key], options)
    if len(tables) == 1:
        return next(iter(tables.values()))
    if tables and not any(map(is_video_name, tables)):  # {"train": [...], "val": [...]}
        return [
            {"split": key, **entry} if isinstance(entry, dict) else entry
            for key, table in tables.items()
            for entry in table
        ]
    if len(data) <= MAX_COLUMNS and "path" in map(role_of, data):
        # A table by columns, as pandas writes it, or a single entry.
        table = [list(v.values()) if isinstance(v, dict) else v for v in data.values()]
        if all(isinstance(column, list) and len(column) == len(table[0]) for column in table):
            return [dict(zip(data, cells, strict=True)) for cells in zip(*table, strict=True)]
        return [data]
    return [
        {"id": key, **value} if isinstance(value, dict) else [key, value]
        for key, value in data.items()
    ]


class ClipList(Subject):
    def __init__(self, options: Options, tree: Tree) -> None:
        self._options, self._tree = options, tree
        self._named = set(map(title_key, itertools.chain(options.kept, *options.by_title.values())))

    def is_title(self, cell: str) -> bool:
        return role_of(cell) is not None or title_key(cell) in self._named

    def is_entry(self, cells: Sequence[str]) -> bool:
        names = cells[0], " ".join(cells[:-1]), " ".join(cells)  # A folder's name may hold spaces.
        probed = names[:1] if "/" in names[2] else names
        return any(map(is_video_name, cells)) or any(map(self._tree.has, probed))

    def has_any(self, names: Sequence[str]) -> bool:
        return self._tree.holds_any(names)

    def split_spaced(self, table: Table, lines: list[str]) -> list[list[str]]:
        return split_spaced(table, list(map(str.strip, lines)), self._options, self._tree)

    def from_json(self, name: str, data: Any) -> Table:
        if not (entries := _entries(data, self._options)):
            raise ValueError(f"{name} has no rows")
        kind = type(entries[0])
        for number, entry in enumerate(entries, 1):
            if type(entry) is not kind or kind not in (dict, list, str) or not entry:
                raise ValueError(
                    f'{name}, entry {number}: the entries must all be like {{"path": "a.mp4", '
                    f'"label": 3}}, or all like ["a.mp4", 3], or all paths; not '
                    f"{quoted(json.dumps(entry))}"
                )
        return ObjectTable(name, [[entry] for entry in entries] if kind is str else entries)
