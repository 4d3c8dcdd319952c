"""What the numbers after a path mean, when no title says."""

from typing import NoReturn

from gpuload._formats.tables.rows import NUMBER, WHOLE, Rows, quoted, spread
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import with_blank_span
from gpuload._sources.files.search import is_video_name

_PROBES = 16
_COUNT_SLACK = 2  # lists often count the flow frames, of which there is one fewer
_LABEL_FIRST, _LABEL_LAST = (
    ("label", "start_time", "stop_time"),
    ("start_time", "stop_time", "label"),
)


def _ambiguous(rows: Rows, row: int, line: str, *readings: tuple[str, ...]) -> NoReturn:
    choices = " or ".join(f"columns={('path', *roles)}" for roles in readings)
    rows.fail(row, f"{quoted(line)} can be read in several ways; give {choices}")


def _folder_roles(
    rows: Rows, paths: list[str], rests: list[str], least: int, most: int, tree: Tree
) -> tuple[str, ...]:
    """Frame lists have a count, and perhaps an offset before it. The folders tell which."""
    if most == 2 == least:
        return "count", "label"
    # Of the folders seen, how many agree with "count ..." and how many with "offset count ...".
    counts = offsets = fits = seen = 0
    probed = spread(range(len(paths)), 200)
    for row in probed if least > 1 else ():
        if seen < _PROBES and (frames := tree.frame_count(paths[row])):
            first, second = map(int, rests[row].split()[:2])
            seen += 1
            counts += abs(first - frames) <= _COUNT_SLACK and first + second > frames
            counts += first == frames and second == 0
            fits += 0 < first <= frames + _COUNT_SLACK
            offsets += least > 2 and second > 0 and 0 <= first <= frames + 1 - second
    if seen and offsets == seen:
        return "start", "count", "label" if most == 3 else "labels"
    if seen and (counts == seen or (fits == seen and least == 2)):
        return "count", "labels"
    row = next(row for row, rest in enumerate(rests) if len(rest.split()) == most)
    readings = [("count", "labels"), ("start", "count", "label"), ("start", "stop", "label")]
    if least == 1:
        readings = [("label",)]
    _ambiguous(rows, row, f"{paths[row]} {rests[row]}", *readings, ("labels",))


def _with_some_spans(rows: Rows, paths: list[str], rests: list[str]) -> tuple[str, ...]:
    """Some lines have one number and others three: a label with a span, or three labels."""
    triples = [words for words in map(str.split, set(rests)) if len(words) == 3]
    whole = [all(WHOLE.fullmatch(words[place]) for words in triples) for place in range(3)]
    row = next(row for row, rest in enumerate(rests) if len(rest.split()) == 3)
    line = f"{paths[row]} {rests[row]}"
    if not all(whole):
        if whole[0] == whole[2]:
            _ambiguous(rows, row, line, _LABEL_FIRST, _LABEL_LAST)
        return _LABEL_FIRST if whole[0] else _LABEL_LAST
    for place, roles in ((1, ("label", "start", "stop")), (0, ("start", "stop", "label"))):
        if all(int(words[place]) < int(words[place + 1]) for words in triples):
            rows.warn(
                row,
                f"{quoted(line)} is read as three labels; give columns=('path', 'labels') if it "
                f"is, or columns={('path', *roles)} for a label and a span",
            )
            break
    return ("labels",)


def _roles(rows: Rows, paths: list[str], rests: list[str], tree: Tree) -> tuple[str, ...]:
    different = set(rests)
    if different == {""}:
        return ()
    if "" in different:
        row = rests.index("")
        rows.fail(
            row,
            f"{quoted(paths[row])} has no label, though other lines have; add one, or give "
            "columns=('path', 'labels') if a clip may have any number of them",
        )
    words = set(" ".join(different).split())
    if not all(map(NUMBER.fullmatch, words)):
        return ("label",)
    lengths = {len(rest.split()) for rest in different}
    least, most = min(lengths), max(lengths)
    videos = any(map(is_video_name, spread(paths, 64)))
    fractions = not all(map(WHOLE.fullmatch, words))
    if lengths == {1, 3} and (videos or fractions):
        return _with_some_spans(rows, paths, rests)
    if fractions:
        if most == 1:
            return ("target",)
        whole = [
            all(WHOLE.fullmatch(rest.split()[place]) for rest in different) for place in (0, -1)
        ]
        if not any(whole):
            return ("target",)
        if whole == [True, False] and not videos and least > 1:
            return "count", "target"
        line = f"{paths[0]} {rests[0]}"
        _ambiguous(rows, 0, line, ("target",), _LABEL_FIRST if whole[0] else _LABEL_LAST)
    if most == 1:
        return ("label",)
    if not videos:
        return _folder_roles(rows, paths, rests, least, most, tree)
    if least < most:
        return ("labels",)
    other = ("count", "label") if most == 2 else ("start", "stop", "label")
    _ambiguous(rows, 0, f"{paths[0]} {rests[0]}", ("labels",), other, ("target",))


def assign_roles(rows: Rows, paths: list[str], rests: list[str], tree: Tree) -> Rows:
    """Give `rows` the paths, and what follows each in `rests`, by role."""
    roles = _roles(rows, paths, rests, tree)
    rows.cells["path"] = paths
    if len(roles) == 1:
        rows.cells[roles[0]] = rests
    elif roles:
        if "start_time" in roles:
            cells = zip(*(with_blank_span(rest.split(), roles) for rest in rests), strict=True)
            rows.cells |= zip(roles, map(list, cells), strict=True)
            return rows
        for place, role in enumerate(roles):
            if role != "count" or "start" in roles:
                rows.cells[role] = [rest.split(None, len(roles) - 1)[place] for rest in rests]
    return rows
