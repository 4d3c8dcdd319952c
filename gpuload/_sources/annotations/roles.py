"""What each column of a list means: from its title, or from the `columns` argument."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpuload._formats.tables.rows import Rows
from gpuload._formats.tables.text import loose_name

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
_SIDECAR = re.compile(r"([\w.-]+\.)?(txt|json|npy)", re.IGNORECASE)
_FREE_TEXT = re.compile(
    r"(.*(caption|description|sentence|transcript|transcription|narration|summary|prompt|question"
    r"|subtitle)s?(text)?|text|txt|script|desc|title|query)(\d*|en|zh)"
)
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


def title_key(title: str) -> str:
    return loose_name(title).lstrip("#").rstrip(":*")


def known_titles(cells: Sequence[str], columns: Columns) -> int:
    """How many of these cells read as titles of columns."""
    named = {title_key(title) for titles in columns.by_title.values() for title in titles}
    return sum(title_key(cell) in _ROLE_OF or title_key(cell) in named for cell in cells)


def role_of(title: str) -> str | None:
    return _ROLE_OF.get(title_key(title))


def rank_of(title: str) -> int:
    return _RANK.get(title_key(title), len(_RANK))


def says_label(title: str) -> bool:
    return role_of(title) in LABEL_ROLES or title_key(title).endswith(("class", "label"))


def says_text(title: str) -> bool:
    return _FREE_TEXT.fullmatch(title_key(title)) is not None


def is_sidecar(name: str) -> bool:
    """Whether a name in `keep` may be the suffix of a file."""
    return _SIDECAR.fullmatch(name) is not None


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
