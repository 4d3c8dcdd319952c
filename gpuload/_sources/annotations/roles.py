"""What each column of a list means: from its title, or from the `columns` argument."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuload._formats.tables.rows import Rows, quoted, spread
from gpuload._formats.tables.text import loose_name
from gpuload._sources.annotations.locating import URL
from gpuload._sources.files.search import is_video_name

# Titles as `loose_name` spells them. Where a table has several for one role, the first here wins.
_TITLES = {
    "path": "escapedpath path videopath filepath clippath relativepath framedir framesdir filename "
    "file videofile videofilename video videoname youtubeid clip clipname videoid vid folder "
    "directory dir clipid name id",
    "label": "template label labelid labelindex labelidx classid classindex classidx class "
    "classlabel classname labelname categoryid category action actionclass activity",
    "labels": "labels classes tags categories actions",
    "target": "target targets score scores mos value rating",
    "count": "count totalframes numframes nframes framecount frames",
    "start": "startframe framestart firstframe beginframe start begin offset",
    "stop": "stopframe endframe frameend framestop stop end",
    "start_time": "starttime starttimestamp timestart startsec startseconds starts tstart",
    "stop_time": "stoptime endtime stoptimestamp endtimestamp timeend timestop stopsec endsec "
    "stopseconds endseconds stops ends tend",
    "duration": "duration durationsec durationseconds durations",
    "split": "split subset set partition",
}
_ROLE_OF = {title: role for role, titles in _TITLES.items() for title in titles.split()}
_RANK = {title: rank for rank, title in enumerate(_ROLE_OF)}
_NEVER_LABELS = re.compile(
    r"|#|no|row|index|idx|unnamed:?\d*|iscc|fps|width|height|size|length|url|notes?|comments?"
    r"|indexlevel\d+"
)
# A list with both, as OpenVid's, or with WebVid's `page_dir`, has no label under another title.
_CAPTION = re.compile(r".*(caption|prompt)s?|text")
_MEASURES = re.compile(r".*score|aes|flow|cameramotion|frame|seconds|aspectratio|resolution")
_SIDECAR = re.compile(r"([\w.-]+\.)?(txt|json|npy)", re.IGNORECASE)
_FREE_TEXT = re.compile(
    r"(.*(caption|description|sentence|transcript|transcription|narration|summary|prompt|question"
    r"|subtitle)s?(text)?|text|txt|script|desc|title|query)(\d*|en|zh)"
)
_HOLDS_EVENTS = ("annotations", "annotation", "segments", "events")
SPAN_ROLES = ("start", "stop", "start_time", "stop_time")
LABEL_ROLES = ("label", "labels", "target")
TAKE_THE_REST = ("labels", "target")


class Columns(NamedTuple):
    """The `columns` argument: a role for each column in turn, or titles for some roles.

    `kept` is the `keep` argument.
    """

    in_order: tuple[str | None, ...]
    by_title: dict[str, list[str]]
    kept: tuple[str, ...] = ()

    @property
    def roles(self) -> frozenset[str]:
        return frozenset(filter(None, self.in_order or self.by_title))


def check_columns(columns: Any) -> Columns:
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
        return Columns(tuple(columns or ()), {})
    by_title = {}
    for role, given in columns.items():
        titles = list(given) if isinstance(given, list | tuple) else [given] * (given is not None)
        if not all(isinstance(title, str) for title in titles):
            raise TypeError(f"columns[{role!r}] must be the title of a column, not {given!r}")
        if (len(titles) > 1 and role not in TAKE_THE_REST) or (role == "path" and not titles):
            raise ValueError(f"columns[{role!r}] must be one title, not {given!r}")
        by_title[role] = titles
    return Columns((), by_title)


def _key(title: str) -> str:
    return loose_name(title).lstrip("#").rstrip(":*")


def known_titles(cells: Sequence[str], columns: Columns) -> int:
    """How many of these cells read as titles of columns."""
    named = {_key(title) for titles in columns.by_title.values() for title in titles}
    return sum(_key(cell) in _ROLE_OF or _key(cell) in named for cell in cells)


def role_of(title: str) -> str | None:
    return _ROLE_OF.get(_key(title))


def rank_of(title: str) -> int:
    return _RANK.get(_key(title), len(_RANK))


def says_label(title: str) -> bool:
    return role_of(title) in LABEL_ROLES or _key(title).endswith(("class", "label"))


def says_text(title: str) -> bool:
    return _FREE_TEXT.fullmatch(_key(title)) is not None


def is_sidecar(name: str) -> bool:
    """Whether a name in `keep` may be the suffix of a file."""
    return _SIDECAR.fullmatch(name) is not None


def kept_places(header: list[str], columns: Columns, where: str) -> dict[str, int]:
    keys, places = list(map(_key, header)), {}
    for name in columns.kept:
        if name in header or _key(name) in keys:
            places[name] = header.index(name) if name in header else keys.index(_key(name))
        elif not is_sidecar(name):
            raise ValueError(f"{where}: keep names {name!r}, but the titles are {_listed(header)}")
    return places


def _listed(header: list[str]) -> str:
    return ", ".join(quoted(title) for title in header[:30] if title)


def as_argument(rows: Rows, role: str, new: str | None) -> str:
    """For a message: the `columns` that gives the column of `role` the role `new`, or none."""
    if title := rows.titles.get(role):
        return f"columns={ {new: title} if new else {role: None} }"
    return f"columns={tuple(new if old == role else old for old in rows.cells)}"


def with_blank_span(cells: list[str], roles: Sequence[str | None]) -> list[str]:
    """A cell for each role, if a line lacks just its span, or a stop at its end. Else `cells`."""
    lacking = len(roles) - len(cells)
    if lacking == 1 and roles[-1] in ("stop", "stop_time"):
        return [*cells, ""]
    if lacking != sum(role in SPAN_ROLES for role in roles):
        return cells
    given = iter(cells)
    return ["" if role in SPAN_ROLES else next(given) for role in roles]


def places_in_order(roles: Sequence[str | None], width: int) -> dict[str, list[int]]:
    places = {role: [place] for place, role in enumerate(roles) if role}
    if roles[-1] in TAKE_THE_REST:
        places[roles[-1]] += range(len(roles), width)
    return places


def places_by_title(
    header: list[str], table: Sequence[Sequence[str]], columns: Columns, where: str
) -> dict[str, list[int]]:
    """Which columns hold each role. `where` names the header's line."""
    keys = [_key(title) for title in header]
    listed = _listed(header)
    places: dict[str, list[int]] = {}
    for role, titles in columns.by_title.items():
        for title in titles:
            if _key(title) not in keys:
                raise ValueError(f"{where}: columns names {title!r}, but the titles are {listed}")
        places[role] = [header.index(t) if t in header else keys.index(_key(t)) for t in titles]
    labelled = any(role in places for role in LABEL_ROLES)
    taken = {place for chosen in places.values() for place in chosen}
    free = [place for place in range(len(keys)) if place not in taken]
    free.sort(key=lambda place: rank_of(header[place]))

    # What `columns` names comes first, then a column of video names, then the known titles.
    videos = [p for p in free if any(map(is_video_name, spread(table[p], 16)))]
    titled = [p for p in free if _ROLE_OF.get(keys[p]) == "path"]
    kept = set(kept_places(header, columns, where).values())
    # A kept column takes no role, except that every list needs its paths.
    if "path" not in places and (videos or kept.issuperset(titled)):
        chosen = next(iter([p for p in videos if p not in kept] or videos or titled), None)
        if chosen is not None:
            places["path"] = [chosen]
            free.remove(chosen)
            # The videos that were downloaded from such URLs often lie under their ids.
            if titled and chosen not in titled and URL.match(table[chosen][0].strip()):
                places["id"] = [p for p in free if keys[p] == "pagedir"] + titled[:1]
    free = [place for place in free if place not in kept]
    for place in free:
        role = _ROLE_OF.get(keys[place], "")
        if role and role not in places and not (labelled and role in LABEL_ROLES):
            if any(table[p] != table[place] for p in free if keys[p] == keys[place]):
                raise ValueError(
                    f"{where}: two columns are called {quoted(header[place])}; rename one, or "
                    "give each column's role, as in columns=('path', None, 'label')"
                )
            places[role] = [place]
            labelled |= role in LABEL_ROLES
    if "path" not in places:
        raise ValueError(
            f"{where}: none of {listed} is known to hold the paths; name the column, as in "
            f"columns={{'path': {quoted(header[0])}}}"
        )
    # If no title says "label", the one column that is left over holds it.
    of_captions = "pagedir" in keys or all(any(map(p.fullmatch, keys)) for p in (_CAPTION, _MEASURES))
    others = [
        place
        for place in free
        if keys[place] not in _ROLE_OF
        and not _NEVER_LABELS.fullmatch(keys[place])
        and (not of_captions or says_label(header[place]) or keys[place] in _HOLDS_EVENTS)
        and any(table[place])
    ]
    if others and not labelled:
        likely = (
            [p for p in others if says_label(header[p])]
            or [p for p in others if keys[p] in _HOLDS_EVENTS]
            or sorted(others, key=lambda place: says_text(header[place]))
        )
        if says_text(header[likely[0]]):
            del likely[1:]  # All are free text, and no label unless the cells show otherwise.
        if len(likely) > 1 and kept and not says_label(header[likely[0]]):
            likely.clear()  # The user has said which of them are wanted.
        if len(likely) > 1:
            choices = " or ".join(quoted(header[place]) for place in likely[:12])
            raise ValueError(
                f"{where}: the label could be {choices}; choose, as in columns={{'label': "
                f"{quoted(header[likely[0]])}}}, or give {{'target': [titles]}} for several "
                "numbers, or {'label': None} for none"
            )
        places["label"] = likely
    return {role: chosen for role, chosen in places.items() if chosen}


def fill(
    rows: Rows,
    table: Sequence[Sequence[str]],
    places: dict[str, list[int]],
    header: list[str] | None,
) -> Rows:
    """Give `rows` the columns that have a role. Several columns of one role are joined."""
    for role, chosen in places.items():
        if chosen[-1] >= len(table):
            rows.fail(
                0, f"there are {len(table)} columns, but columns= has {role!r} as {chosen[-1] + 1}"
            )
        if len(chosen) == 1:
            rows.cells[role] = list(map(str.strip, table[chosen[0]]))
        else:
            joint = {"target": " ", "id": "/"}.get(role, ";")
            parts = zip(*(table[place] for place in chosen), strict=True)
            rows.cells[role] = [joint.join(cells).strip(joint + " ") for cells in parts]
        if header and chosen[0] < len(header):
            rows.titles[role] = header[chosen[0]].strip()
    return rows
