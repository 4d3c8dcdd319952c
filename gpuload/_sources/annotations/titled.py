"""Which columns of a table with titles have each role, and which are kept."""

import re
from collections.abc import Sequence

from gpuload._formats.tables.rows import quoted, spread
from gpuload._sources.annotations.locating import URL
from gpuload._sources.annotations.roles import (
    LABEL_ROLES,
    Columns,
    is_sidecar,
    rank_of,
    role_of,
    says_label,
    says_text,
    title_key,
)
from gpuload._sources.files.search import is_video_name

_NEVER_LABELS = re.compile(
    r"|#|no|row|index|idx|unnamed:?\d*|iscc|fps|width|height|size|length|url|notes?|comments?"
    r"|indexlevel\d+"
)
# A list with both, as OpenVid's, or with WebVid's `page_dir`, has no label under another title.
_CAPTION = re.compile(r".*(caption|prompt)s?|text")
_MEASURES = re.compile(r".*score|aes|flow|cameramotion|frame|seconds|aspectratio|resolution")
_HOLDS_EVENTS = ("annotations", "annotation", "segments", "events")


def kept_places(header: list[str], columns: Columns, where: str) -> dict[str, int]:
    keys, places = list(map(title_key, header)), {}
    for name in columns.kept:
        if name in header or title_key(name) in keys:
            places[name] = header.index(name) if name in header else keys.index(title_key(name))
        elif not is_sidecar(name):
            raise ValueError(f"{where}: keep names {name!r}, but the titles are {_listed(header)}")
    return places


def _listed(header: list[str]) -> str:
    return ", ".join(quoted(title) for title in header[:30] if title)


def places_by_title(
    header: list[str], table: Sequence[Sequence[str]], columns: Columns, where: str
) -> dict[str, list[int]]:
    """Which columns hold each role. `where` names the header's line."""
    keys = [title_key(title) for title in header]
    listed = _listed(header)
    places: dict[str, list[int]] = {}
    for role, titles in columns.by_title.items():
        for title in titles:
            if title_key(title) not in keys:
                raise ValueError(f"{where}: columns names {title!r}, but the titles are {listed}")
        places[role] = [
            header.index(t) if t in header else keys.index(title_key(t)) for t in titles
        ]
    labelled = any(role in places for role in LABEL_ROLES)
    taken = {place for chosen in places.values() for place in chosen}
    free = [place for place in range(len(keys)) if place not in taken]
    free.sort(key=lambda place: rank_of(header[place]))

    # What `columns` names comes first, then a column of video names, then the known titles.
    videos = [p for p in free if any(map(is_video_name, spread(table[p], 16)))]
    titled = [p for p in free if role_of(header[p]) == "path"]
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
        role = role_of(header[place]) or ""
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
    of_captions = "pagedir" in keys or all(
        any(map(p.fullmatch, keys)) for p in (_CAPTION, _MEASURES)
    )
    others = [
        place
        for place in free
        if not role_of(header[place])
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
