"""What follows a path when no title says: one label or target, or the numbers of a frame list."""

import itertools
from collections.abc import Callable, Sequence
from typing import NoReturn

from gpuload._formats.tables.numbers import NUMBER, WHOLE
from gpuload._formats.tables.rows import quoted, spread
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import SPLIT_WORD, Order
from gpuload._sources.annotations.rows import Rows
from gpuload._sources.annotations.values import are_whole
from gpuload._sources.files.search import is_video_name

_PROBES = 16
_COUNT_SLACK = 2  # lists often count the flow frames, of which there is one fewer
_SPANS = ("start_time", "stop_time"), ("start", "stop")
# The roles that the values after a path may have. The kinds of value are w for a whole number, f
# for another number, n for a name and s for the name of a split.
_READINGS: tuple[Order, ...] = (
    *_SPANS,
    *(order for span in _SPANS for order in (("label", *span), (*span, "label"))),
    *(("count", "label"), ("count", "target"), ("start", "count", "label"), ("label", "split")),
)
_KINDS = {"label": "wn", "count": "w", "start": "w", "stop": "w", "split": "s"}


def _kind(cell: str) -> str:
    if NUMBER.fullmatch(cell.replace(",", "").replace(":", "")):
        return "w" if WHOLE.fullmatch(cell) else "f"
    return "s" if SPLIT_WORD.fullmatch(cell) else "n"


def orders_for(values: Sequence[str]) -> list[Order]:
    """Give the roles that the values after one path could have."""
    kinds = list(map(_kind, values))
    if len(kinds) == 1:
        return [("label",), ("target",)]
    orders = [
        order
        for order in _READINGS
        if len(order) == len(kinds)
        and all(k in _KINDS.get(role or "", "wf") for role, k in zip(order, kinds, strict=True))
    ]
    if set(kinds) <= {"w"}:
        return [*orders, ("labels",), ("target",)]
    # Many numbers of both kinds, such as a time, a box and a class, are no target.
    is_target = set(kinds) <= ({"w", "f"} if len(kinds) < 4 else {"f"})
    return [*orders, ("target",)] if is_target else orders


def _frame_list(paths: list[str], rests: list[str], lengths: set[int], tree: Tree) -> Order:
    """Read `folder [offset] count label...` where the numbers or the folders bear it out."""
    if min(lengths) < 2:
        return ()
    if min(lengths) == 2 < max(lengths):
        return "count", "labels"
    probed = spread(range(len(paths)), _PROBES)
    pairs = [tuple(map(int, rests[row].split()[:2])) for row in probed]
    if lengths == {2} and any(first >= second for first, second in pairs):
        return "count", "label"  # These cannot be spans.
    counts = (tree.frame_count(paths[row]) for row in probed)
    seen = [(*pair, frames) for pair, frames in zip(pairs, counts, strict=True) if frames]
    if lengths == {2}:
        videos = map(is_video_name, filter(None, tree.as_listed(spread(paths, _PROBES))))
        inside = seen and all(a + _COUNT_SLACK < frames >= b for a, b, frames in seen)
        return () if inside or any(videos) else ("count", "label")
    if seen and all(b > 0 and 0 <= a <= frames + 1 - b for a, b, frames in seen):
        return "start", "count", "label" if lengths == {3} else "labels"
    counted = seen and all(abs(a - frames) <= _COUNT_SLACK for a, _, frames in seen)
    return ("count", "labels") if counted else ()


def _roles(paths: list[str], rests: list[str], tree: Tree) -> Order:
    """Give the roles of the numbers after each path, or none if they have several readings."""
    values = [rest.split() for rest in set(rests)]
    lengths = set(map(len, values))
    whole = all(WHOLE.fullmatch(word) for words in values for word in words)
    if lengths == {1} and whole:
        return ("label",)
    if lengths == {1}:  # 1.0 may be a class that pandas wrote.
        return () if are_whole(float(words[0]) for words in values) else ("target",)
    if not whole or 0 in lengths:
        return ()
    if not any(map(is_video_name, spread(paths, 64))):
        return _frame_list(paths, rests, lengths, tree)
    # Lines of several lengths hold several labels, unless some just add a span.
    triples = [list(map(int, words)) for words in values if len(words) == 3]
    may_be_spans = lengths == {1, 3} and any(all(t[p] < t[p + 1] for t in triples) for p in (0, 1))
    return ("labels",) if len(lengths) > 1 and not may_be_spans else ()


def _refuse(rows: Rows, others: list[list[str]], with_path: Callable[[Order], Order]) -> NoReturn:
    """Show a row that has no value, or else one with the most values and fractions."""
    texts = [" ".join(cells).strip() for cells in zip(*others, strict=True)]
    telling = max(texts, key=lambda text: (not text, len(text.split()), text.count(".")))
    row = texts.index(telling)
    values = [cells[row] for cells in others if cells[row]] if others[1:] else telling.split()
    orders = orders_for(values)
    if values[2:] and ("labels",) in orders and not is_video_name(rows.cells["path"][row]):
        orders.insert(0, ("count", "labels"))
    line = rows.table.separator.join(column[row] for column in rows.table.cells).strip()
    problem = "has no titles to explain it" if values else "has no label, though others have"
    rows.unclear(row, f"{quoted(line)} {problem}", map(with_path, orders))


def assign_roles(rows: Rows, tree: Tree) -> Rows:
    """Give `rows` the paths, and what follows each, by role."""
    table = rows.table
    filled = [p for p, column in enumerate(table.cells) if any(map(str.strip, column))] or [0]
    samples = {p: [cell.strip() for cell in spread(table.cells[p], 32)] for p in filled}
    videos = (p for p in filled if any(map(is_video_name, samples[p])))
    found = (p for p in filled if filled[2:] and tree.holds_any(samples[p]))
    place = next(itertools.chain(videos, found), filled[0])
    rows.cells["path"] = paths = table.text(place)
    if not (others := [table.text(p) for p in filled if p != place]):
        return rows

    def with_path(order: Order) -> Order:
        before = filled.index(place)
        return *[None] * filled[0], *order[:before], "path", *order[before:]

    rests = others[0]
    if others[1:]:
        rests = [" ".join(cells).strip() for cells in zip(*others, strict=True)]
    numeric = all(map(NUMBER.fullmatch, set(" ".join(set(rests)).split())))
    is_plain = not others[1:] or (numeric and place == filled[0])
    order = _roles(paths, rests, tree) if numeric else ("label",)
    if not (order and is_plain):
        _refuse(rows, others, with_path)
    rows.order = with_path(order)
    for at, role in enumerate(order):
        if role and (role != "count" or "start" in order):
            cells = (rest.split(None, len(order) - 1)[at] for rest in rests)
            rows.cells[role] = list(cells) if order[1:] else rests
    return rows
