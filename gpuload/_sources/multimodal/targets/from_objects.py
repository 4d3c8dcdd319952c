"""Targets in dicts and lists, as JSON and pickles hold them."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpuload._formats.tables.delimited import MAX_CELLS, MAX_COLUMNS
from gpuload._formats.tables.rows import quoted
from gpuload._sources.multimodal.targets.table import Column, Table, is_id_title
from gpuload._sources.sequences.ids import as_id, bare


def _keyed(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    keyed = {as_id(key): value for key, value in mapping.items()}
    if len(keyed) < len(mapping):
        raise ValueError("a key comes twice, once as text and once as a number or bytes")
    return keyed


def _is_by_column(outer: dict[str, dict[str, Any]], wanted: list[str] | None) -> bool:
    """Whether this is {column: {id: value}}, as pandas writes it, or {id: {column: value}}."""
    inner = next(iter(outer.values()))
    if wanted is not None:
        return wanted[0] in outer and not any(wanted[0] in row for row in outer.values())
    if any(bare(key) != key for key in outer if key.isascii()):
        return False
    if any(bare(key) != key for key in inner if key.isascii()):
        return True
    if len(inner) > len(outer):
        raise ValueError(
            f"either {list(outer)[:3]} or {list(inner)[:3]} may be ids; name the targets with "
            "columns="
        )
    return False


def _listed(items: Sequence[Any], id_column: Column | None) -> tuple[list[str], list[Any]]:
    """Objects that each hold their id, or pairs (id, value)."""
    if all(isinstance(item, list | tuple) and len(item) == 2 for item in items):
        return [as_id(item[0]) for item in items], [item[1] for item in items]
    if not all(isinstance(item, Mapping) for item in items):
        raise ValueError('a list must hold objects such as {"id": "a", "label": 3}, or pairs')
    rows = list(map(_keyed, items))
    named = sorted(filter(is_id_title, rows[0]), key=lambda title: title.lower() != "id")
    title = next(iter(named), None) if id_column is None else str(id_column)
    for number, row in enumerate(rows, 1):
        if title not in row:
            raise ValueError(
                f"item {number} has no {title or 'id'!r}; choose among {list(row)!r:.200} with "
                "id_column="
            )
    return [as_id(row.pop(str(title))) for row in rows], rows


def _entries(
    data: Any, id_column: Column | None, wanted: list[str] | None
) -> tuple[list[str], list[Any]]:
    """The ids, and for each a value or a dict of them."""
    if not isinstance(data, Mapping | list | tuple) or not data:
        raise ValueError("it must hold a dict from ids to targets, or a list of objects")
    if not isinstance(data, Mapping):
        return _listed(data, id_column)
    outer = _keyed(data)
    if id_column is not None:
        raise ValueError("the keys of a dict are its ids; leave out id_column=")
    if not all(isinstance(value, Mapping) for value in outer.values()):
        return list(outer), list(outer.values())
    if sum(map(len, outer.values())) > MAX_CELLS:
        raise ValueError(f"it passes the limit of {MAX_CELLS:,} values")
    outer = {key: _keyed(value) for key, value in outer.items()}
    if not _is_by_column(outer, wanted):
        return list(outer), list(outer.values())
    rows: dict[str, dict[str, Any]] = {}
    for title, column in outer.items():
        for name, value in column.items():
            rows.setdefault(name, {})[title] = value
    return list(rows), list(rows.values())


def _columns(entries: list[Any], wanted: list[str] | None) -> dict[str, list[Any]]:
    if not all(entry is None or isinstance(entry, Mapping) for entry in entries):
        if wanted is not None:
            raise ValueError("each id has one target, so there are no columns; leave out columns=")
        return {"the target": entries}
    rows = [_keyed(entry or {}) for entry in entries]
    titles = list(dict.fromkeys(title for row in rows for title in row))
    for title in wanted or ():
        if title not in titles:
            raise ValueError(f"there is no column {title!r}, only {titles!r:.300}")
    chosen = wanted or titles
    if not 0 < len(chosen) <= MAX_COLUMNS:
        raise ValueError(f"there are {len(chosen):,} columns; choose 1 to {MAX_COLUMNS:,} of them")
    return {title: [row.get(title) for row in rows] for title in chosen}


def read_objects(
    name: str, data: Any, id_column: Column | None, columns: Sequence[Column] | None
) -> Table:
    wanted = None if columns is None else list(map(str, columns))
    try:
        ids, entries = _entries(data, id_column, wanted)
        return Table(ids, _columns(entries, wanted), lambda row: f"{name}, id {quoted(ids[row])}")
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
