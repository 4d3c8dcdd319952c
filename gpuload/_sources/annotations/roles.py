"""What each column of a list means: from its title, or from the `columns` argument."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gpuload._base.errors import quoted
from gpuload._formats.tables.table import ObjectTable, Table
from gpuload._formats.tables.text import loose_name

# Titles as `loose_name` spells them. Where a table has several for one role, the first here wins.
_TITLES = {
    "path": "escapedpath path videopath filepath clippath relativepath framedir framesdir filename "
    "file videofile videofilename video videos videoname youtubeid clip clipname videoid vid "
    "folder directory dir clipid name id",
    "label": "label labelid labelindex labelidx classid classindex classidx class "
    "classlabel classname labelname categoryid category action actionid actionclass activity",
    "labels": "labels classes tags categories actions",
    "target": "target targets score scores mos rating",
    "count": "count totalframes numframes nframes framecount frames",
    **dict.fromkeys(("start", "stop", "start_time", "stop_time"), ""),  # See `role_of`.
    "duration": "duration durationsec durationseconds durations durationms dur length",
    "split": "split subset set partition",
}
_ROLE_OF = {title: role for role, titles in _TITLES.items() for title in titles.split()}
_RANK = {title: rank for rank, title in enumerate(_ROLE_OF)}
# The words of titles about a span. A unit has its seconds, or 0 for frames.
_ANY_TIME = "timestamps?|timecodes?|tc|times?|ts?"
_UNITS = {
    "frames?": 0,
    "microseconds?|usecs?|us": 1e-6,
    "milliseconds?|millis|msecs?|ms": 1e-3,
    "minutes?|mins?": 60,
    "seconds?|secs?|s": 1,
    _ANY_TIME: 1,
}
_EDGES = {"start": "start(?:ing|ed)?|begin(?:ning)?|onset", "stop": "stop|end(?:ing|ed)?|finish"}
_LOOSE_EDGES = {"start": "offset|from|first|in|st|t0|seek|ss", "stop": "until|to|last|out|ed|t1"}
_OF_THE_CLIP = (
    "video|clip|segment|seg|span|action|activity|event|scene|shot|moment|window|trim|cut|gt|label"
    "|annotation|offset|at|in|point|position|pos|idx|index|id|number|num|no|mark|cue"
)
_ABOUT = "|".join([*_UNITS, _OF_THE_CLIP])
_JOINED = re.compile(
    rf"({_ABOUT})?({_ABOUT})?({'|'.join(_EDGES.values())}|first|last|in|out)({_ABOUT})?({_ABOUT})?"
)
_PAIR = "segment|span|interval|range|window|time(?:stamp|code|range)?s?"
# Titles that hint at a span only if a table has one of each kind.
_AXIS = "(?:t|ts|time|timestamp|sec|f|frame)"
_TWINS = {
    "start": f"{_AXIS}(?:min|s|0|1|on)|(?:min|s|init|initial){_AXIS}|s|beg|strt"
    "|anfang|beginn|d[eé]but|inicio|inizio|开始(?:时间)?|開始(?:時間)?",
    "stop": f"{_AXIS}(?:max|e|1|2|off)|(?:max|e|f|final){_AXIS}|e|fin|stp"
    "|ende|fine|结束(?:时间)?|終了(?:時間)?",
}
EVENTS = ("annotations", "annotation", "segments", "events")
_NO_TIME = "x|y|z|date|day|year|char|token|word|byte|page|line"
_SIDECAR = re.compile(r"([\w.-]+\.)?(txt|json|npy)", re.IGNORECASE)
_FREE_TEXT = re.compile(
    r"(.*(caption|description|sentence|transcript|transcription|narration|summary|prompt|question"
    r"|subtitle)s?(text)?|text|txt|script|desc|title|query)(\d*|en|zh)"
)
AS_LISTED = "_as_listed"  # ends the title of a column that has no role, unless it is given one
SPAN_ROLES = ("start", "stop", "start_time", "stop_time")
LABEL_ROLES = ("label", "labels", "target")
TAKE_THE_REST = ("labels", "target")
SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:train(?:ing|val)?|val(?:id|idate|idation)?|test(?:ing)?|dev|eval)"
    r"(?=list|set|[^a-z]|$)",
    re.IGNORECASE,
)

RoleOrder = tuple[str | None, ...]  # a role for each column in turn


class ListOptions(NamedTuple):
    """How to read a list. `columns=` gives `in_order` or `by_title`, and `keep=` gives `kept`.

    `needs_all` names what looks for every clip in advance, which rules out a large list.
    """

    in_order: RoleOrder
    by_title: dict[str, list[str]]
    kept: tuple[str, ...] = ()
    split: str | None = None
    encoding: str | None = None
    follows_urls: bool = False
    needs_all: str = ""

    def argument(self) -> dict[str, Any]:
        """Give `by_title` as a user writes it."""
        return {r: t if t[1:] else t[0] if t else None for r, t in self.by_title.items()}

    @property
    def roles(self) -> frozenset[str]:
        return frozenset(filter(None, self.in_order or self.by_title))


def check_columns(columns: Any) -> ListOptions:
    if isinstance(columns, str) or not isinstance(columns, Mapping | Sequence | None):
        raise TypeError(
            "columns must be roles in order, such as ('path', 'count', 'label'), or a dict of role "
            f"to title, such as {{'label': 'verb_class'}}; not {columns!r:.80}"
        )
    roles = [role for role in columns or () if role is not None]
    for role in roles:
        if not isinstance(role, str) or role not in _TITLES or roles.count(role) > 1:
            raise ValueError(f"columns may hold each of {', '.join(_TITLES)} once; not {role!r}")
    if sum(role in roles for role in LABEL_ROLES) > 1:
        raise ValueError(f"columns may hold only one of {', '.join(LABEL_ROLES)}; not {roles}")
    if not isinstance(columns, Mapping):
        if columns is not None and "path" not in roles:
            raise ValueError(f"columns must say which column is the 'path'; not {columns!r}")
        return ListOptions(tuple(columns or ()), {})
    by_title = {}
    for role, given in columns.items():
        are_several = role in TAKE_THE_REST and isinstance(given, list | tuple)
        if not (are_several or isinstance(given, str) or (given is None and role != "path")):
            raise ValueError(f"columns[{role!r}] must be the title of one column, not {given!r}")
        by_title[role] = [given] if isinstance(given, str) else list(map(str, given or ()))
    return ListOptions((), by_title)


def title_key(title: str) -> str:
    return loose_name(title).lstrip("#").rstrip(":*")


def _words(title: str) -> list[str]:
    """Split a title at its marks and capitals, and around the edge in one such as "endtime"."""
    words: list[str] = []
    for word in map(
        str.lower, re.findall(r"(?<![A-Za-z])[Tt][01]|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", title[:80])
    ):
        joined = None if re.fullmatch(_ABOUT, word) else _JOINED.fullmatch(word)
        words += filter(None, joined.groups()) if joined else [word]
    return words


def unit_of(title: str) -> float | None:
    """Give the seconds in the unit that a title names, 0 for frames, or None if it names none."""
    named = [s for word in _words(title) for unit, s in _UNITS.items() if re.fullmatch(unit, word)]
    if not named:
        return None
    if named[-1] == 0:  # "start_time_frames" counts frames, and "start_frame_ms" does not.
        return 0
    return next((seconds for seconds in named if seconds not in (0, 1)), 1)


def names_unit(title: str) -> bool:
    """Tell whether a title names its unit outright, as "end_sec" does and "end_time" does not."""
    units = "|".join(unit for unit in _UNITS if unit != _ANY_TIME)
    return any(re.fullmatch(units, word) for word in _words(title))


def edge_of(title: str, *, loose: bool = False) -> tuple[str, bool]:
    """Give "start", "stop" or "", and whether the title's other words are all about a span."""
    words = _words(title)
    for edge, names in reversed((_LOOSE_EDGES if loose else _EDGES).items()):
        others = [word for word in words if not re.fullmatch(names, word)]
        if others != words and not any(re.fullmatch(_NO_TIME, word) for word in others):
            return edge, all(re.fullmatch(_ABOUT, word) for word in others)
    return "", False


@lru_cache(maxsize=4096)
def role_of(title: str, *, loose: bool = False) -> str | None:
    """Give the role that a title says. With `loose`, a title such as "from" says one too."""
    if role := _ROLE_OF.get(key := title_key(title)):
        return role
    edge, is_plain = edge_of(title, loose=loose)
    if is_plain:
        return edge + ("_time" if unit_of(title) else "")
    return "label" if key.endswith(("class", "label", "classid", "labelid")) else None


def rank_of(title: str) -> int:
    return _RANK.get(title_key(title), len(_RANK) + (role_of(title) is None))


def says_pair(title: str) -> bool:
    """Tell whether a title such as "segment" may stand over both a start and a stop."""
    return any(re.fullmatch(_PAIR, word) for word in _words(title))


def twin_edges(titles: Sequence[str]) -> dict[int, str]:
    """Find two titles that hint at a start and a stop only together, such as "tmin" and "tmax"."""
    free = {
        place: title_key(title)
        for place, title in enumerate(titles)
        if not role_of(title) and edge_of(title, loose=True) != ("start", True)
    }
    found: dict[int, str] = {}
    for edge, hints in _TWINS.items():
        places = (p for p, key in free.items() if p not in found and re.fullmatch(hints, key))
        if (place := next(places, None)) is None:
            return {}
        found[place] = edge
    return found


def ends_an_onset(title: str, titles: Sequence[str]) -> bool:
    """Tell whether it is the "offset" of an "onset", and so a stop. Any other offset is a start."""
    return "offset" in _words(title) and any("onset" in _words(other) for other in titles)


def says_length(title: str) -> bool:
    return not {"duration", "dur", "length", "len"}.isdisjoint(_words(title))


def says_last(title: str) -> bool:
    """Tell whether a title such as "last_frame" names a frame that belongs to the span."""
    return "last" in _words(title)


def says_text(title: str) -> bool:
    return _FREE_TEXT.fullmatch(title_key(title)) is not None


def is_sidecar(name: str) -> bool:
    """Tell whether a name in `keep` may be the suffix of a file."""
    return _SIDECAR.fullmatch(name) is not None


def place_of(table: Table, column: str | int, argument: str) -> int:
    """Find the column that the user's `argument` names, by its title or its position."""
    titles, width = table.titles, len(table.cells)
    if isinstance(column, int) and not (isinstance(table, ObjectTable) and str(column) in titles):
        if not -width <= column < width:
            raise ValueError(f"{table.name} has {width} columns, from 0, and no number {column}")
        return column % width
    for key in (str, title_key):
        if (keys := list(map(key, titles))).count(key(str(column))) == 1:
            return keys.index(key(str(column)))
    problem = "several columns have that title" if title_key(str(column)) in keys else ""
    problem = problem or f"the titles are {listed(titles)}"
    raise ValueError(f"{table.name}: {argument} names {column!r}, but {problem}")


def listed(titles: Sequence[str]) -> str:
    return ", ".join(quoted(title) for title in titles[:30] if title) or "missing"
