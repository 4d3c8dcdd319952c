"""The part of a long video that each row of a list means."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.rows import NO_VALUE, NUMBER, Rows, quoted
from gpuload._formats.tables.text import loose_name

_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5]?[0-9](?:\.[0-9]*)?)")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_WITH_UNIT = re.compile(r":|[0-9] ?s")
_FRACTION = re.compile(r"\.[0-9]*[1-9]|,(?![0-9]{3}\b)[0-9]*[1-9]")
_DIGIT = re.compile(r"[0-9]")
_NOT_GIVEN = (*NO_VALUE, "none", "-")
_FRAME = "a frame number, from 0"
TIME = "seconds, or a time such as 00:01:30.5"


def seconds(text: str) -> float:
    if text.lower() in _NOT_GIVEN:
        return math.nan
    text = text.replace(",", ".").removesuffix("s").strip()
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    if not NUMBER.fullmatch(text) or not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def _frame(text: str) -> float:
    if text.lower() in _NOT_GIVEN:
        return math.nan
    if not (NUMBER.fullmatch(text) and float(text) >= 0 and float(text).is_integer()):
        raise ValueError(text)
    return float(text)


def _without_unit(rows: Rows, role: str) -> bool:
    return loose_name(rows.titles.get(role, "")) in ("start", "begin", "offset", "stop", "end")


def _holds_times(rows: Rows, of_videos: bool) -> bool:
    """Whether columns called just "start" and "stop" hold what cannot be frames."""
    roles = [role for role in ("start", "stop") if role in rows.cells]
    if not all(_without_unit(rows, role) for role in roles):
        return False
    spans = list(map(" ".join, zip(*(rows.cells[role] for role in roles), strict=True)))
    if _WITH_UNIT.search(joined := "\n".join(spans)):
        return True
    in_seconds = bool(_FRACTION.search(joined))
    # Whole numbers could be either, and "2.0" is no sign: pandas writes frames so too.
    whole = (
        row for row, span in enumerate(spans) if _DIGIT.search(span) and not _FRACTION.search(span)
    )
    settled = not of_videos or (not in_seconds and not rows.stated.isdisjoint(roles))
    if not settled and (row := next(whole, None)) is not None:
        frames = {role: rows.titles[role] for role in roles}
        times = {f"{role}_time": title for role, title in frames.items()}
        rows.warn(
            row,
            f"{quoted(spans[row])} is read as "
            + ("seconds, as other rows have fractions" if in_seconds else "frames")
            + f"; give columns={times} for seconds"
            + f" or columns={frames} for frames" * (not in_seconds)
            + ", or titles such as start_time or start_frame",
        )
    return in_seconds


def read_spans(rows: Rows, of_videos: bool) -> tuple[NDArray[np.float64] | None, bool]:
    """The spans, and whether they are in seconds.

    Of a table with both, videos take the times: its frame numbers count frames that someone
    extracted, at a rate that need not be the video's.
    """
    for role, other in (("start", "stop"), ("stop", "start")):
        lacks_unit = _without_unit(rows, role) and role not in rows.stated
        if lacks_unit and f"{other}_time" in rows.cells and other not in rows.cells:
            rows.cells.setdefault(f"{role}_time", rows.cells.pop(role))
    has_frames = not rows.cells.keys().isdisjoint(("start", "stop"))
    has_times = not rows.cells.keys().isdisjoint(("start_time", "stop_time"))
    if has_times and (of_videos or not has_frames):
        start, stop, in_seconds = "start_time", "stop_time", True
    elif has_frames:
        start, stop, in_seconds = "start", "stop", _holds_times(rows, of_videos)
    else:
        return None, False
    for role in (start, stop) if in_seconds and rows.separator == "," else ():
        if unclear := next(filter(_THOUSANDS.fullmatch, rows.cells.get(role, ())), None):
            rows.fail_at(role, unclear, f"{unclear} may have thousands or decimals; use a point")
    if in_seconds and not of_videos:
        if rows.titles.get(start, "") == rows.titles.get("label"):  # The label's cell held them.
            rows.fail(
                0,
                "the actions have times, but folders of frames have none; list frame numbers, give "
                "the videos, or for whole folders with all their actions give "
                f"columns={ {'labels': rows.titles['label']} }",
            )
        rows.fail(0, "the spans are times, but folders of frames have none; list frame numbers")
    read, kind, length = (seconds, TIME, "duration") if in_seconds else (_frame, _FRAME, "count")
    spans = np.full((len(rows), 2), np.nan)
    if start in rows.cells:
        spans[:, 0] = rows.convert(start, read, kind)
    spans[np.isnan(spans[:, 0]), 0] = 0
    if stop in rows.cells:
        spans[:, 1] = rows.convert(stop, read, kind)
    elif length in rows.cells:
        spans[:, 1] = spans[:, 0] + rows.convert(length, read, kind)
    spans[np.isnan(spans[:, 1]), 1] = np.inf
    if (backward := spans[:, 1] < spans[:, 0]).any():
        first, last = spans[row := int(backward.argmax())]
        rows.fail(
            row,
            f"the span stops at {last:g}, before its start at {first:g}; if that is a length, "
            f"give the column the role {length!r} in columns=",
        )
    return spans, in_seconds
