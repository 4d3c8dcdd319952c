"""The part of a long video that each row of a list means."""

import math
import re

import numpy as np
from numpy.typing import NDArray

from gpuload._formats.tables.rows import NUMBER, Rows
from gpuload._formats.tables.text import loose_name

_CLOCK = re.compile(r"(?:([0-9]+):)?([0-9]+):([0-5]?[0-9](?:\.[0-9]*)?)")
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2},[0-9]{3}")
_FRAME = "a frame number, from 0"
_TIME = "seconds, or a time such as 00:01:30.5"


def _seconds(text: str) -> float:
    text = text.replace(",", ".").removesuffix("s").strip()
    if clock := _CLOCK.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3])
    if text and (not NUMBER.fullmatch(text) or not 0 <= float(text) < math.inf):
        raise ValueError(text)
    return float(text or "nan")


def _frame(text: str) -> float:
    if text and not (NUMBER.fullmatch(text) and float(text) >= 0 and float(text).is_integer()):
        raise ValueError(text)
    return float(text or "nan")


def _holds_times(rows: Rows) -> bool:
    """Whether columns called just "start" and "stop" hold what cannot be frames."""
    roles = [role for role in ("start", "stop") if role in rows.cells]
    if any(
        loose_name(rows.titles.get(role, "frame")) not in ("start", "begin", "stop", "end")
        for role in roles
    ):
        return False
    return any(re.search(r":|\.[0-9]*[1-9]", " ".join(rows.cells[role])) for role in roles)


def youtube_names(rows: Rows) -> list[str] | None:
    """Kinetics gives the times at which each clip was cut, and they go into its file's name."""
    if loose_name(rows.titles.get("path", "")) != "youtubeid":
        return None
    if not {"start_time", "stop_time"} <= rows.cells.keys():
        return None
    starts, stops = (rows.convert(r, _seconds, _TIME).tolist() for r in ("start_time", "stop_time"))
    clips = zip(rows.cells["path"], starts, stops, strict=True)
    return [f"{name}_{start:06.0f}_{stop:06.0f}" for name, start, stop in clips]


def read_spans(rows: Rows, of_videos: bool) -> tuple[NDArray[np.float64] | None, bool]:
    """The spans, and whether they are in seconds.

    Of a table with both, videos take the times: its frame numbers count frames that someone
    extracted, at a rate that need not be the video's.
    """
    has_frames = not rows.cells.keys().isdisjoint(("start", "stop"))
    has_times = not rows.cells.keys().isdisjoint(("start_time", "stop_time"))
    if has_times and (of_videos or not has_frames):
        start, stop, in_seconds = "start_time", "stop_time", True
    elif has_frames:
        start, stop, in_seconds = "start", "stop", _holds_times(rows)
    else:
        return None, False
    for role in (start, stop) if in_seconds and rows.separator == "," else ():
        if unclear := next(filter(_THOUSANDS.fullmatch, rows.cells.get(role, ())), None):
            rows.fail_at(role, unclear, f"{unclear} may have thousands or decimals; use a point")
    if in_seconds and not of_videos:
        rows.fail(0, "the spans are times, but folders of frames have none; list frame numbers")
    read, kind, length = (_seconds, _TIME, "duration") if in_seconds else (_frame, _FRAME, "count")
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
