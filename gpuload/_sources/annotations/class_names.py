"""Text in a label column: which of it names classes, and how many a cell names."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from gpuload._formats.tables.rows import NUMBER, Rows, quoted, spread
from gpuload._sources.annotations import roles

# Whether a class map has all these names.
Mapped = Callable[[Iterable[str]], bool]
NameReader = Callable[[Rows, str, list[str], Mapped], tuple[list[list[str]], bool]]

_MARK = re.compile(r"[;|]")
_MARK_IN_PROSE = re.compile(r"[;|]\s")
_LISTED = re.compile(r"""[\[({]\s*["'].*["'],?\s*[\])}]""", re.DOTALL)
_IN_QUOTES = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_FIGURE = r"[0-9]{1,9}(?:[.:][0-9]{1,9}){0,3}"
# Brackets around it all, two numbers at either end, or a weight.
_STRUCTURE = re.compile(
    rf"^(?:\{{|\[[\[{{(]|\[[^\]]*\]$|{_FIGURE}[ ,]+{_FIGURE}\b)"
    rf"|[\s:@(\[]{_FIGURE}(?:[ ,:]{{1,3}}{_FIGURE}|\.[0-9]+-{_FIGURE})[)\]]?$|[:=] ?[0-9]\.[0-9]+$"
)
# Chinese and Japanese have no spaces, and about two characters to a word.
_WORD = re.compile(r"[\u3040-\u9fff]{1,2}|[^\s\u3040-\u9fff]+")
_WORDS_IN_A_SENTENCE = 4


def _listed(cell: str) -> list[str] | None:
    """The names in a list as JSON, Python or NumPy writes it."""
    if not _LISTED.fullmatch(cell) or (cell[0] == "{" and ":" in cell):
        return None
    try:
        return list(map(str, json.loads(cell)))
    except (ValueError, RecursionError):
        return [single or double for single, double in _IN_QUOTES.findall(cell)]


def _parts(cell: str, marks: str = ";|") -> list[str]:
    return [name for part in re.split(f"[{marks}]", cell) if (name := part.strip())]


def _marks_part_classes(rows: Rows, cells: list[str], mapped: Mapped) -> bool:
    """Whether "run;jump" under a title such as "label" is two classes, or the name of one."""
    parts = {cell: _parts(cell) for cell in cells}
    marked = [cell for cell in cells if len(parts[cell]) > 1]
    if not marked:
        return False
    if mapped(name for names in parts.values() for name in names):
        return True
    # A class of its own also comes alone, or in another place. A piece of a name does not.
    places = defaultdict(set)
    for names in parts.values():
        for place, name in enumerate(names):
            places[name].add(place if len(names) > 1 else None)
    lone = [cell for cell in marked if all(len(places[name]) == 1 for name in parts[cell])]
    recombined, prose = len(lone) < len(marked), any(map(_MARK_IN_PROSE.search, marked))
    stated = "label" in rows.stated
    several = (recombined and not prose) if stated else (recombined or not prose)
    if (prose or lone) and (recombined or not stated):
        cell = (lone or marked)[0]
        one = "list the names in classes=" if stated else roles.as_argument(rows, "label", "label")
        rows.warn(
            rows.cells["label"].index(cell),
            f"{quoted(cell)} is read as {'several classes' if several else 'one class'}; settle it "
            f"with {roles.as_argument(rows, 'label', 'labels')} for several, or for one, {one}",
        )
    return several


def read_names(
    rows: Rows, role: str, cells: list[str], mapped: Mapped
) -> tuple[list[list[str]], bool]:
    """The classes in each cell, and whether a clip may have several."""
    lists = list(map(_listed, cells))
    plain = [cell for cell, names in zip(cells, lists, strict=True) if cell and names is None]
    if role == "labels":
        marks = ";|,"
    elif any(map(_MARK.search, plain)) and (
        mapped(plain) or not _marks_part_classes(rows, plain, mapped)
    ):
        marks = "\0"
    else:
        marks = ";|"
    sets = [
        _parts(c, marks) if names is None else names for c, names in zip(cells, lists, strict=True)
    ]
    for cell, names in zip(cells, sets, strict=True):
        if (odd := next(filter(_STRUCTURE.search, names), None)) and not mapped(names):
            rows.warn(
                rows.cells[role].index(cell),
                f"{quoted(odd)} is taken for the name of a class, but seems to hold more; give "
                "each value a column and its role in columns=, or list the names in classes=",
            )
            break
    return sets, role == "labels" or any(lists) or max(map(len, sets)) > 1


def is_no_label(rows: Rows, mapped: Mapped) -> bool:
    """Whether the column that was guessed to be the label holds free text, or nothing."""
    title = rows.titles.get("label", "")
    if "label" not in rows.cells or "label" in rows.stated or roles.says_label(title):
        return False
    cells = set(rows.cells["label"]) - {"", "[]"}
    if not cells:
        return True
    sample = spread([cell for cell in rows.cells["label"] if cell in cells], 200)
    names = [name for cell in sample for name in _listed(cell) or _parts(cell)]
    words = sum(not NUMBER.fullmatch(word) for name in names for word in _WORD.findall(name))
    repeated = len(cells) <= len(rows) * 2 / 3
    if titled := roles.says_text(title):
        free = "caption" in title.lower() or not repeated or words >= 3 * len(names)
    else:
        free = not repeated and words >= _WORDS_IN_A_SENTENCE * len(names)
    if not (free and words) or mapped(cells):
        return False
    if repeated or not titled:
        rows.warn(
            rows.cells["label"].index(sample[0]),
            f"{quoted(sample[0])} is taken for free text, so it gives no label; if it is a class, "
            f"give {roles.as_argument(rows, 'label', 'label')}, and if not, "
            f"{roles.as_argument(rows, 'label', None)}",
        )
    return True
