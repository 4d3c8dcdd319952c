"""Lists in JSON: objects, pairs or paths in a list, or a mapping from path to label."""

import json
from typing import Any

from gpuload._formats.tables.delimited import MAX_CELLS, MAX_COLUMNS
from gpuload._formats.tables.json_values import cell_text, parse_json
from gpuload._formats.tables.rows import Rows, quoted
from gpuload._formats.tables.table import JsonTable
from gpuload._sources.annotations import roles
from gpuload._sources.annotations.roles import Columns
from gpuload._sources.annotations.titled import places_by_title
from gpuload._sources.files.search import is_video_name

_WRAPPERS = ("annotations", "data", "videos", "clips", "samples", "items", "records", "database")


def _is_records(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_wrapped(value: Any) -> bool:
    """Whether this maps clips to their labels, and is not one clip's own object."""
    return isinstance(value, dict) and (
        len(value) > 1 or any(isinstance(entry, dict) for entry in value.values())
    )


def _are_actions(entries: list[Any], columns: Columns) -> bool:
    """Whether these objects have a label but no path, as those listed under a video's name do."""
    found = set(map(roles.role_of, entries[0]))
    pathless = "path" not in found | columns.roles
    return (
        pathless and "label" in found and not any(map(is_video_name, map(str, entries[0].values())))
    )


def _entries(data: Any, columns: Columns) -> list[Any]:
    if not isinstance(data, dict):
        return data if isinstance(data, list) else []
    tables = {k: v for k, v in data.items() if _is_records(v) and not _are_actions(v, columns)}
    for key in _WRAPPERS:
        if key in tables or _is_wrapped(data.get(key)):
            return _entries(data[key], columns)
    if len(tables) == 1:
        return next(iter(tables.values()))
    if tables and not any(map(is_video_name, tables)):  # {"train": [...], "val": [...]}
        return [
            {"split": key, **entry} if isinstance(entry, dict) else entry
            for key, table in tables.items()
            for entry in table
        ]
    if len(data) <= MAX_COLUMNS and "path" in map(roles.role_of, data):
        # A table by columns, as pandas writes it, or a single entry.
        table = [list(v.values()) if isinstance(v, dict) else v for v in data.values()]
        if all(isinstance(column, list) and len(column) == len(table[0]) for column in table):
            return [dict(zip(data, cells, strict=True)) for cells in zip(*table, strict=True)]
        return [data]
    return [
        {"id": key, **value} if isinstance(value, dict) else [key, value]
        for key, value in data.items()
    ]


def read_json(file: str, text: str, columns: Columns) -> Rows:
    entries = _entries(parse_json(text, file), columns)
    if not entries:
        raise ValueError(f"{file} lists no clips")
    rows = Rows(file, range(1, len(entries) + 1), unit="entry", separator=",")
    kind = type(entries[0])
    for row, entry in enumerate(entries):
        if type(entry) is not kind or kind not in (dict, list, str) or not entry:
            rows.fail(
                row,
                'the entries must all be like {"path": "a.mp4", "label": 3}, or all like '
                f'["a.mp4", 3], or all paths; not {quoted(json.dumps(entry))}',
            )
    if kind is str:
        return roles.fill(rows, [entries], {"path": [0]}, None)
    header = list({key: None for entry in entries for key in entry}) if kind is dict else None
    width = len(header) if header else max(map(len, entries))
    if width > MAX_COLUMNS or width * len(entries) > MAX_CELLS:
        raise ValueError(
            f"{file} has {width:,} different fields in {len(entries):,} entries, past the limit of "
            f"{MAX_COLUMNS:,} fields or {MAX_CELLS:,} cells; leave out those that are not needed"
        )
    if header:
        rows.table = JsonTable(header, entries)
        table = [[cell_text(entry.get(key)) for entry in entries] for key in header]
    else:
        table = [[cell_text(e[p]) if p < len(e) else "" for e in entries] for p in range(width)]
    if header and not columns.in_order:
        places = places_by_title(header, table, columns, f"{file}, entry 1")
    elif columns.in_order or width <= 2:
        places = roles.places_in_order(columns.in_order or ("path", "label")[:width], width)
    else:
        rows.fail(0, "give the role of each value, as in columns=('path', 'count', 'label')")
    return roles.fill(rows, table, places, header)
