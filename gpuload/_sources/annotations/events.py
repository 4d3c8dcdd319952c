"""Cells that hold a video's actions with their times, as Charades and ActivityNet give them.

As `labels`, such a column gives each video the set of its classes. As `label`, it gives a clip for
each action.
"""

import ast
import json
import math
import re
from functools import lru_cache
from typing import Any

from gpuload._formats.tables.json_values import cell_text
from gpuload._formats.tables.rows import NO_VALUE, NUMBER, WHOLE, Rows, quoted, spread
from gpuload._formats.tables.text import loose_name
from gpuload._sources.annotations import kinetics, roles
from gpuload._sources.annotations.class_maps import CLASS_CODE
from gpuload._sources.annotations.spans import seconds

Event = dict[str, str]  # the text of each role

_NESTED = re.compile(r"\{|\[\s*[\[{(]")
_TIME = r"[0-9]{1,9}(?::[0-9]{2}){0,2}(?:[.,][0-9]+)?"
_TIMED = re.compile(rf"(\S.{{0,200}}?) +({_TIME})(?: +| *- *)({_TIME})")
_BETWEEN_EVENTS = re.compile(r"[;|\n]|(?<=[0-9]), *(?=[^\W\d])")
_PAIR_TITLES = ("segment", "span", "timestamp", "timestamps", "interval", "time", "times")
_TIMES = ("start_time", "stop_time")
_KEPT_ROLES = ("label", "labels", *roles.SPAN_ROLES, "duration")


@lru_cache(maxsize=256)
def _keys_by_role(keys: tuple[Any, ...]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in sorted((key for key in keys if isinstance(key, str)), key=roles.rank_of):
        if loose_name(key) in _PAIR_TITLES:
            found.setdefault("pair", key)
        elif (role := roles.role_of(key)) in _KEPT_ROLES:
            found.setdefault("label" if role == "labels" else role, key)
    return {"label": "name"} | found if "name" in keys else found


def _from_item(item: Any, titles: dict[str, str]) -> list[Event] | None:
    """An object, or a class with its start and stop."""
    if isinstance(item, list | tuple) and len(item) == 3:
        label, start, stop = (item[2], *item[:2]) if isinstance(item[2], str) else item
        if not isinstance(label, str | int) or not NUMBER.fullmatch(cell_text(start)):
            return None
        item = {"label": label, "segment": [start, stop]}
    if not isinstance(item, dict) or not (keys := _keys_by_role(tuple(item))):
        return None
    values = {role: item[key] for role, key in keys.items()}
    titles.update({role: keys[role] for role in ("start", "stop") if role in keys})
    if isinstance(pair := values.pop("pair", None), list | tuple) and len(pair) == 2:
        values |= zip(_TIMES, pair, strict=True)
    labels = values.pop("label", None)
    times = {role: cell_text(value) for role, value in values.items()}
    return [
        times | {"label": cell_text(label)}
        for label in (labels if isinstance(labels, list) else [labels])
    ]


def _from_nested(cell: str, titles: dict[str, str]) -> list[Event] | None:
    """JSON, or Python's spelling of it, which pandas puts in a CSV."""
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(cell)
            items = [_from_item(i, titles) for i in (value if isinstance(value, list) else [value])]
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        return None if None in items else [event for events in items for event in events or ()]
    return None


def _from_text(cell: str) -> list[Event]:
    """As "c092 11.90 21.20;c147 0.00 12.60"."""
    events = []
    for part in filter(None, (part.strip("[]'\" ") for part in _BETWEEN_EVENTS.split(cell))):
        timed = _TIMED.fullmatch(part)
        if timed and (WHOLE.fullmatch(timed[1]) or not NUMBER.fullmatch(timed[1].split()[-1])):
            events.append(dict(zip(("label", *_TIMES), timed.groups(), strict=True)))
        else:
            events.append({"label": part})
    return events


def _is_timed_text(cells: list[str], role: str) -> bool:
    """A class may be called "range 0.5 1.0", and numbers may be classes, so it takes more signs."""
    parsed = list(map(_from_text, cells))
    timed = [event for events in parsed for event in events if len(event) > 1]
    if len(timed) <= sum(map(len, parsed)) / 2:
        return False
    several = max(map(len, parsed)) > 1
    decimal = not all(event[time].isdecimal() for event in timed for time in _TIMES)
    if all(WHOLE.fullmatch(event["label"]) for event in timed):
        return several and decimal
    coded = all(CLASS_CODE.fullmatch(event["label"]) for event in timed)
    return coded or several or (decimal and role == "labels")


def _read_events(rows: Rows, role: str) -> list[list[Event]] | None:
    """Those of each row, if the column holds events."""
    cells = rows.cells[role]
    sample = spread([cell for cell in cells if cell and cell != "[]"], 200)
    titles: dict[str, str] = {}
    nested = any(_NESTED.match(cell) and _from_nested(cell, titles) for cell in sample)
    if not (nested or _is_timed_text([c for c in sample if c.lower() not in NO_VALUE], role)):
        return None

    def read(cell: str) -> list[Event]:
        if cell.lower() in (*NO_VALUE, "[]", "{}"):
            return []
        events = _from_nested(cell, titles) if nested else _from_text(cell)
        return [{"label": cell}] if events is None else events

    events = list(map(read, cells))
    if role == "label":
        rows.titles |= titles
    return events


def _length(event: Event) -> tuple[float, float]:
    """How long an event lasts and when it stops, or NaN."""
    try:
        start, stop = (seconds(event.get(time, "")) for time in _TIMES)
    except ValueError:
        return math.nan, math.nan  # The spans report it.
    return stop - start, stop


def _are_cut_out(rows: Rows, events: list[list[Event]]) -> bool:
    """Kinetics has one object for a video, whose times say where it was cut from a longer one."""
    if not all(cell[:1] in ("{", "") for cell in rows.cells["label"]):
        return False
    durations = rows.cells.get("duration", [""] * len(rows))
    for row in spread(range(len(rows)), 200):
        length, stop = _length(events[row][0] if events[row] else {})
        if not NUMBER.fullmatch(durations[row]):
            if not kinetics.YOUTUBE_ID.fullmatch(rows.cells["path"][row]):
                return False
        elif length < float(durations[row]) and stop <= float(durations[row]):
            return False
    return True


def _one_row_each(
    rows: Rows, events: list[list[Event]], kept: list[int] | None
) -> tuple[Rows, list[int] | None]:
    title = rows.titles.get("label", "label")
    wanted = range(len(rows)) if kept is None else set(kept)
    # Published lists have videos with no action, and actions that stop before they start.
    usable = [[event for event in row if not _length(event)[0] < 0] for row in events]
    if not any(usable[row] for row in wanted):
        usable = [row or [{}] for row in usable]  # a test split: whole videos, with no labels
    elif lost := sorted(row for row in wanted if len(usable[row]) < max(len(events[row]), 1)):
        rows.warn(
            lost[0],
            f"each action in {quoted(title)} is a clip, so videos with none, and actions that stop "
            f"before they start, are left out ({len(lost):,} in all); for whole videos, give "
            f"{roles.as_argument(rows, 'label', 'labels')}",
        )
    cut_out = _are_cut_out(rows, events)
    origins = [row for row, found in enumerate(usable) for _ in found]
    flat = [event for found in usable for event in found]
    rows = rows.select(origins)
    for role in {"label"}.union(*flat):
        rows.cells[role] = [event.get(role, "") for event in flat]
        if role in _TIMES:
            rows.titles[role] = title
    rows.stated |= {"label"}  # The cells have said what is a class, whatever it looks like.
    rows.titles["path"] = kinetics.ID_TITLE if cut_out else "path"
    return rows, kept and [row for row, origin in enumerate(origins) if origin in wanted]


def unfold(rows: Rows, kept: list[int] | None) -> tuple[Rows, list[int] | None]:
    """The same list with plain cells. `kept` holds the rows of the chosen split, if not all."""
    role = "labels" if "labels" in rows.cells else "label"
    if role not in rows.cells or (events := _read_events(rows, role)) is None:
        return rows, kept
    if role == "label":
        return _one_row_each(rows, events, kept)
    sets = ([*dict.fromkeys(filter(None, (event["label"] for event in row)))] for row in events)
    rows.cells[role] = [json.dumps(names, ensure_ascii=False) if names else "" for names in sets]
    return rows, kept
