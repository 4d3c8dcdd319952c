"""Which columns of a table with titles have each role, and which are kept."""

from typing import Any, NoReturn

from gpuload._base.errors import quoted
from gpuload._formats.tables.reading import refuse_spare_cells
from gpuload._formats.tables.table import Table
from gpuload._sources.annotations import roles
from gpuload._sources.annotations.events import holds_events
from gpuload._sources.annotations.locating import URL
from gpuload._sources.annotations.roles import LABEL_ROLES, listed, place_of, role_of, title_key
from gpuload._sources.annotations.rows import Rows
from gpuload._sources.annotations.spans import are_times, as_pair
from gpuload._sources.files.search import is_video_name

ColumnsByRole = dict[str, list[int]]


def kept_places(table: Table, kept: tuple[str, ...]) -> dict[str, int]:
    keys = set(map(title_key, table.titles))
    titles = (name for name in kept if title_key(name) in keys or not roles.is_sidecar(name))
    return {name: place_of(table, name, "keep") for name in titles}


def _unclear(rows: Rows, problem: str, choices: list[dict[str, Any]]) -> NoReturn:
    rows.unclear(0, problem, [rows.options.argument() | choice for choice in choices])


def _path_places(rows: Rows, free: list[int], kept: set[int]) -> ColumnsByRole:
    """Prefer a column of video names to a known title, and a free column to a kept one."""
    table, titles = rows.table, rows.table.titles
    videos = [p for p in free if any(map(is_video_name, table.sample(p, 16)))]
    titled = [p for p in free if role_of(titles[p]) == "path"]
    found = [p for p in videos if p not in kept] or videos
    found = found or [p for p in titled if p not in kept] or titled
    if not found or (found[1:] and found[0] not in titled):
        problem = f"the titles {listed(titles)} do not say which column holds the paths"
        _unclear(rows, problem, [{"path": titles[place]} for place in (found or free)[:12]])
    # The videos that were downloaded from such URLs often lie under their ids.
    if titled and found[0] not in titled and URL.match(table.sample(found[0])[0]):
        return {"path": found[:1], "id": titled[:1]}
    return {"path": found[:1]}


def _role(table: Table, place: int) -> str | None:
    """Give the role that a title says, if the cells bear it out where the title is a loose one."""
    title = table.titles[place]
    if title_key(title) in roles.EVENTS:
        return "label" if holds_events(table.text(place), title) else None
    if role_of(title) or not (loose := role_of(title, loose=True)):
        return role_of(title)
    if roles.ends_an_onset(title, table.titles):
        loose = loose.replace("start", "stop")
    return loose if are_times(table.sample(place)) else None


def _twins(table: Table) -> dict[int, str]:
    twins = roles.twin_edges(table.titles)
    return twins if all(are_times(table.sample(place)) for place in twins) else {}


def _refuse_unread_spans(
    rows: Rows, spare: list[int], places: ColumnsByRole, twins: dict[int, str]
) -> None:
    """Stop at times under a title that may be the clip's span, or that of something else."""
    table, found = rows.table, dict[str, str]()
    # The other end of a lone start or stop may stand next to it, under any title.
    beside = {places[r][0] + 1: "stop" for r in ("start", "start_time") if places.get(r)}
    beside |= {places[r][0] - 1: "start" for r in ("stop", "stop_time") if places.get(r)}
    if beside and not places.keys() & {"duration", "count"}:
        beside |= {place: "stop" for place in spare if roles.says_length(table.titles[place])}
    beside |= twins
    for place in spare:
        title, cells = table.titles[place], table.sample(place)
        given = list(filter(None, cells))
        names_edges = all(cell.startswith("{") and roles.edge_of(cell)[0] for cell in given)
        if given and (roles.says_pair(title) or names_edges) and all(map(as_pair, given)):
            found = {"start": title, "stop": title}
        elif (edge := roles.edge_of(title)[0] or beside.get(place)) and are_times(cells):
            found.setdefault(edge, title)
    missing = {e: t for e, t in found.items() if not places.keys() & {e, f"{e}_time"}}
    if missing and rows.stated.isdisjoint(roles.SPAN_ROLES):
        times = {f"{edge}_time": title for edge, title in missing.items()}
        problem = f"{listed([*dict.fromkeys(missing.values())])} may give the clip's span"
        choices: list[dict[str, Any]] = [times, missing]
        if list(missing) == ["stop"] and not roles.edge_of(missing["stop"])[0]:
            in_seconds = "start_time" in places
            if (unit := roles.unit_of(missing["stop"])) is None or bool(unit) == in_seconds:
                choices.append({"duration" if in_seconds else "count": missing["stop"]})
        _unclear(rows, problem, [*choices, dict.fromkeys(missing)])


def places_by_title(rows: Rows) -> ColumnsByRole:
    """Take what `columns=` names, then what the preset does, then the titles that say a role."""
    table, options, titles = rows.table, rows.options, rows.table.titles
    refuse_spare_cells(table)
    kept = set(kept_places(table, options.kept).values())
    places = {r: [place_of(table, t, "columns") for t in ts] for r, ts in options.by_title.items()}

    def is_open(role: str) -> bool:
        return not places.keys() & (LABEL_ROLES if role in LABEL_ROLES else (role,))

    for role, named in rows.preset.columns.items():
        chosen = [place_of(table, title, "columns") for title in named]
        if is_open(role) and (role == "id" or kept.isdisjoint(chosen)):
            places[role] = chosen
    taken = {place for role, chosen in places.items() if role != "id" for place in chosen}
    taken |= {place for place, title in enumerate(titles) if title.endswith(roles.AS_LISTED)}
    free = sorted(set(range(len(titles))) - taken, key=lambda p: (roles.rank_of(titles[p]), p))
    if "path" not in places:
        places = _path_places(rows, free, kept) | places
    free = [place for place in free if place not in kept and place not in places["path"]]
    twins = _twins(table)
    said = {place: None if place in twins else _role(table, place) for place in free}
    for place in free:
        if not (role := said[place] or "") or not is_open(role):
            continue
        rank = roles.rank_of(titles[place])
        rivals = [p for p in free if said[p] == role and roles.rank_of(titles[p]) == rank]
        if rivals[1:] and any(table.text(rival) != table.text(place) for rival in rivals[1:]):
            names = [*dict.fromkeys(titles[rival] for rival in rivals)]
            if len(names) == 1:
                rows.fail(0, f"two columns are called {quoted(names[0])}; rename one")
            choices = [{role: title} for title in (*names[:12], None)]
            _unclear(rows, f"the {role} could be any of {listed(names)}", choices)
        places[role] = [place]
    spare = [place for place in free if not said[place] and titles[place]]
    used = {place for chosen in places.values() for place in chosen}
    outranked = [place for place in free if said[place] in roles.SPAN_ROLES and place not in used]
    _refuse_unread_spans(rows, spare + outranked, places, twins)
    if spare and not (options.by_title or kept or any(map(role_of, titles))):
        choices = [{"label": title} for title in (*(titles[place] for place in spare[:12]), None)]
        _unclear(rows, f"none of the titles {listed(titles)} is known", choices)
    return {role: chosen for role, chosen in places.items() if chosen}
