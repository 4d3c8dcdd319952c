"""Lists of clips that were cut from YouTube videos. Their times name the files, and are no span."""

import re
from collections.abc import Sequence

from gpuload._formats.tables.rows import NUMBER, Rows
from gpuload._formats.tables.text import loose_name
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.spans import TIME, seconds
from gpuload._sources.files.search import is_video_name

ID_TITLE = "youtube_id"
YOUTUBE_ID = re.compile(r"[\w-]{11}", re.ASCII)

_SPLIT = re.compile(r"(train|val|test|hold)\w*", re.IGNORECASE)
_CLIP_SECONDS = 10


def _cut_name(name: str, start: float, stop: float) -> str:
    return f"{name}_{start:06.0f}_{stop:06.0f}"


def has_youtube_ids(rows: Rows) -> bool:
    return loose_name(rows.titles.get("path", "")) == loose_name(ID_TITLE)


def cut_names(rows: Rows) -> list[str] | None:
    """What Kinetics calls each row's file, if the rows have a start and a stop."""
    for pair in (("start_time", "stop_time"), ("start", "stop")):
        if set(pair) <= rows.cells.keys():
            starts, stops = (rows.convert(role, seconds, TIME).tolist() for role in pair)
            return list(map(_cut_name, rows.cells["path"], starts, stops))
    return None


def untitled_places(samples: Sequence[list[str]], tree: Tree) -> dict[str, list[int]] | None:
    """The columns of `label,id,start,stop,split,is_cc`, if these are samples of such a table.

    All but the id and its times may be absent, and the label may follow them.
    """
    numeric = [all(map(NUMBER.fullmatch, cells)) for cells in samples]
    place = next((p for p in (1, 0) if numeric[p : p + 3] == [False, True, True]), None)
    if place is None or any(map(is_video_name, samples[place])):
        return None
    ids, starts, stops = samples[place], *(list(map(float, samples[place + n])) for n in (1, 2))
    places = {"path": [place], "start_time": [place + 1], "stop_time": [place + 2]}
    if place:
        places["label"] = [0]
    for other in range(place + 3, len(samples)):
        if all(map(_SPLIT.fullmatch, samples[other])):
            places.setdefault("split", [other])
        elif not numeric[other] or not (place or "split" in places):
            places.setdefault("label", [other])
    # Under their bare ids, such clips could as well be long videos with spans.
    published = [
        YOUTUBE_ID.fullmatch(name) and (stop - start == _CLIP_SECONDS or "split" in places)
        for name, start, stop in zip(ids, starts, stops, strict=True)
    ]
    if not all(numeric[1:]) and sum(map(bool, published)) > len(ids) / 2:
        return places
    cut = not tree.has(ids[0]) and tree.holds_any(list(map(_cut_name, ids, starts, stops)))
    return places if cut else None
