"""The part of a long video that each row of a list means."""

import math
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import quoted
from gpuload._formats.tables.columns import distinct
from gpuload._formats.tables.numbers import DECIMAL_COMMA, NO_VALUE, parse_number
from gpuload._sources.annotations.roles import (
    SPAN_ROLES,
    edge_of,
    names_unit,
    says_last,
    twin_edges,
    unit_of,
)
from gpuload._sources.annotations.rows import Rows, TypedCells

_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5]?[0-9](?:[.,][0-9]*)?)")
_FIGURE = re.compile(r"[0-9][0-9.:]*")
_NO_FRAME = re.compile(r":|[0-9] ?s|\.[0-9]*[1-9]|,(?![0-9]{3}\b)[0-9]*[1-9]")
_NOT_GIVEN = (*NO_VALUE, "none", "-")
_KINDS = "a frame number, from 0", "seconds, or a time such as 00:01:30.5"
_CUT_SLACK_S = 0.5
_PROBES = 64


def seconds(text: str, decimal_comma: bool = False, unit_s: float = 1) -> float:
    if text.lower() in _NOT_GIVEN:
        return math.nan
    if clock := _CLOCK.fullmatch(text := text.removesuffix("s").strip()):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    number = parse_number(text, decimal_comma or bool(DECIMAL_COMMA.fullmatch(text)))
    if number is None or not 0 <= number < math.inf:
        raise ValueError(text)
    return number * unit_s


def are_times(cells: Sequence[str]) -> bool:
    try:
        return not np.isnan(list(map(seconds, cells))).all()
    except ValueError:
        return False


def as_pair(cell: str) -> list[str] | None:
    """Give the start and the stop of a cell such as "[1.5, 3]", "0:01-0:05" or a JSON object."""
    if len(found := _FIGURE.findall(cell)) != 2:
        return None
    is_stop_first = cell.startswith("{") and edge_of(cell[: cell.index(found[0])])[0] == "stop"
    return found[::-1] if is_stop_first else found


def _unit_s(rows: Rows, title: str) -> float:
    """Give the seconds in the unit of a column of times. "time_min,time_max" are no minutes."""
    unit_s = unit_of(title) or 1
    return 1 if unit_s == 60 and twin_edges(list(rows.titles.values())) else unit_s


def read_role(rows: Rows, role: str, *, in_seconds: bool) -> NDArray[np.float64]:
    """Read a start, a stop or a length, with NaN where there is none."""
    if role not in rows.cells:
        return np.full(len(rows), np.nan)
    title, is_stop = rows.titles.get(role, role), role.startswith("stop")
    holds_both = sum(rows.titles.get(r) == title for r in SPAN_ROLES if r in rows.cells) > 1
    unit_s = _unit_s(rows, title) if in_seconds else 1
    own: Sequence[str] = rows.cells[role]
    if isinstance(own, TypedCells) and (numbers := own.numbers()) is not None:
        known = numbers[~np.isnan(numbers)]
        if ((known >= 0) & (known < math.inf)).all() and (in_seconds or not (known % 1).any()):
            return numbers * unit_s
    (cells, places), values = distinct(list(own)), []
    unit = in_seconds and rows.table.decimal_comma, unit_s
    for cell in cells:
        text = (as_pair(cell) or [cell] * 2)[is_stop] if holds_both else cell
        try:
            values.append(seconds(text, *unit))
            if not in_seconds and (values[-1] % 1 > 0 or ":" in text or "s" in text):
                raise ValueError(text)
        except (ValueError, OverflowError):
            rows.fail_at(role, cell, f"{title} must be {_KINDS[in_seconds]}, not {quoted(cell)}")
    return np.array(values, np.float64)[places]


def _holds_times(rows: Rows, of_videos: bool) -> bool:
    """Tell whether columns called just "start" and "stop" hold seconds. Stop if that is open."""
    roles = [role for role in ("start", "stop") if role in rows.cells]
    if not all(role in rows.titles and unit_of(rows.titles[role]) is None for role in roles):
        return False
    spans = list(map(" ".join, zip(*(rows.cells[role] for role in roles), strict=True)))
    if _NO_FRAME.search("\n".join(spans)):
        return True
    # Whole numbers could be either, and "2.0" is no sign: pandas writes frames so too.
    given = (row for row, span in enumerate(spans) if re.search("[1-9]", span))
    if of_videos and rows.stated.isdisjoint(roles) and (row := next(given, None)) is not None:
        readings = [rows.reading({role: role + unit for role in roles}) for unit in ("_time", "")]
        rows.unclear(row, f"{quoted(spans[row])} may be seconds or frames", readings)
    return False


def _check_units(rows: Rows, roles: list[str]) -> None:
    """Stop at whole numbers with no unit beside a column in milliseconds or minutes."""
    titles = {role: rows.titles[role] for role in roles if role in rows.titles}
    odd = [title for title in titles.values() if _unit_s(rows, title) != 1]
    for role, title in titles.items() if odd else ():
        if not names_unit(title) and not _NO_FRAME.search("\n".join(rows.cells[role])):
            rows.fail(
                0,
                f"{quoted(title)} may be in seconds, or in the unit of {quoted(odd[0])}; add the "
                "unit to its title, such as _sec or _ms",
            )


def read_spans(
    rows: Rows, of_videos: bool, *, known_times: bool = False
) -> tuple[NDArray[np.float64] | None, bool]:
    """Give the spans, and whether they are in seconds, as `known_times` says that other rows are.

    Of a table with both, videos take the times: its frame numbers count frames that someone
    extracted, at a rate that need not be the video's.
    """
    for role, other in (("start", "stop"), ("stop", "start")):
        if rows.cells.keys() & SPAN_ROLES == {role, f"{other}_time"}:
            if role in rows.stated or unit_of(rows.titles.get(role, "frame")) is not None:
                rows.fail(0, f"the {role} is a frame and the {other} a time; give both one unit")
            rows.cells[f"{role}_time"] = rows.cells.pop(role)
            rows.titles = rows.titles | {f"{role}_time": rows.titles[role]}
    has_frames = bool(rows.cells.keys() & {"start", "stop"})
    if rows.cells.keys() & {"start_time", "stop_time"} and (of_videos or not has_frames):
        start, stop, in_seconds = "start_time", "stop_time", True
    elif has_frames:
        start, stop, in_seconds = "start", "stop", known_times or _holds_times(rows, of_videos)
    else:
        return None, False
    if in_seconds and not of_videos:
        problem = "the spans are times, but folders of frames have none"
        if rows.titles.get(start, "") == rows.titles.get("label"):
            rows.unclear(0, problem, [rows.reading({"label": "labels"})])
        rows.fail(0, f"{problem}; list frame numbers, or give the videos")
    read = partial(read_role, rows, in_seconds=in_seconds)
    length, other = ("duration", "count") if in_seconds else ("count", "duration")
    if in_seconds and not known_times:
        _check_units(rows, [role for role in (start, stop, length) if role in rows.cells][:2])
    spans = np.stack([np.nan_to_num(read(start)), read(stop)], axis=1)
    if not in_seconds and stop not in rows.stated and says_last(rows.titles.get(stop, "")):
        spans[:, 1] += 1
    if stop not in rows.cells:
        if length not in rows.cells and other == "duration" and other in rows.titles:
            readings = [rows.reading({other: new}) for new in (length, None)]
            rows.unclear(0, f"{quoted(rows.titles[other])} may be a count of frames", readings)
        spans[:, 1] = spans[:, 0] + read(length)
    elif start not in rows.cells:  # The length of the whole video leaves the start at 0.
        spans[:, 0] = np.fmax(spans[:, 1] - read(length), 0)
    spans[np.isnan(spans[:, 1]), 1] = np.inf
    if (backward := spans[:, 1] < spans[:, 0]).any():
        first, last = spans[row := int(backward.argmax())]
        fix = f"if that is a length, give the column the role {length!r} in columns="
        rows.fail(row, f"the span stops at {last:g}, before its start at {first:g}; {fix}")
    return spans, in_seconds


def of_uncut_files(
    spans: NDArray[np.float64], measure: Callable[[list[int]], NDArray[np.float64]]
) -> NDArray[np.float64] | None:
    """Keep the spans of the files that are whole videos, and not yet cut to them.

    `measure` gives the seconds that some clips last, or NaN. All are measured only if a sample
    shows both kinds.
    """

    def are_whole(rows: NDArray[np.intp]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        lasts, (start, stop) = measure(rows.tolist()), spans[rows].T
        # A cut at key frames is longer than its span, but ends long before a late start.
        is_cut = lasts <= np.fmax(stop - start + _CUT_SLACK_S, np.fmin(start, 2 * (stop - start)))
        return ~is_cut & ~np.isnan(lasts), is_cut

    if not len(listed := np.flatnonzero(np.isfinite(spans[:, 1]))):
        return None
    whole, cut = are_whole(listed[:: max(len(listed) // _PROBES, 1)])
    if not whole.any():
        return None
    if cut.any():
        spans[listed[are_whole(listed)[1]]] = 0, np.inf
    return spans
