"""Targets in a table of text: an id and its values on each line."""

import re
from collections import Counter
from collections.abc import Sequence

from gpuload._formats.tables.delimited import (
    HEADER_WITHIN,
    cells_of,
    find_separator,
    split_columns,
    table_lines,
    unquoted,
)
from gpuload._formats.tables.rows import NUMBER, Rows, spread
from gpuload._sources.multimodal.targets.table import Column, Table, is_id_title
from gpuload._sources.multimodal.targets.totals import without_totals

_SPACES = re.compile(r"[ \t]+")
_IN_AN_ID = re.compile(r"[0-9/]|\.\w{3,4}$")


def _rows_of_one_width(rows: list[list[str]]) -> int:
    return max(Counter(map(len, rows)).values())


def _is_number(cell: str) -> bool:
    words = cell.strip("[]()").replace(",", " ").split()
    return bool(words) and all(map(NUMBER.fullmatch, words))


def _has_titles(columns: list[list[str]], wanted: Sequence[Column | None]) -> bool:
    """Whether the first row names the columns."""
    first = [column[0] for column in columns]
    if any(isinstance(name, str) for name in wanted) or not first[0] or is_id_title(first[0]):
        return True
    if any(map(_is_number, first[1:])) or _IN_AN_ID.search(first[0]):
        return False
    numeric = any(_is_number(cell) for column in columns[1:] for cell in spread(column[1:], 32))
    return numeric or not any(column.count(column[0]) > 1 for column in columns[1:] if column[0])


def _place(what: str, column: Column, titles: list[str], file: str) -> int:
    if isinstance(column, int):
        if not -len(titles) <= column < len(titles):
            raise ValueError(f"{what} is {column}, but {file} has {len(titles)} columns, from 0")
        return column % len(titles)
    places = [p for p, title in enumerate(titles) if title == column] or [
        p for p, title in enumerate(titles) if title.casefold() == column.casefold()
    ]
    if len(places) != 1:
        problem = "more than one" if places else "no"
        raise ValueError(f"{file} has {problem} column {column!r}; its titles are {titles!r:.300}")
    return places[0]


def _columns(file: str, text: str) -> tuple[Rows, list[list[str]]]:
    rows, lines, declared = table_lines(file, text)
    if not lines:
        raise ValueError(f"{file} holds no targets")
    lines = [unquoted(line) or line for line in lines] if unquoted(lines[-1]) else lines
    # A comma comes last, since numbers may hold one.
    separator = declared or find_separator(lines, "\t;|,", _rows_of_one_width)
    if separator is None:
        lines = [_SPACES.sub(" ", line.strip(" \t")) for line in lines]
    rows.separator = separator or " "
    # A heading may stand above the table. ",score" is no heading: pandas leaves its index untitled.
    top = [cells_of(line, rows.separator) for line in lines[:HEADER_WITHIN]]
    first = next((row for row, cells in enumerate(top) if any(cells[1:])), None)
    if first is None:
        rows.fail(0, "there must be two columns or more: an id, and its targets")
    rows.lines = rows.lines[first:]
    columns = [list(map(str.strip, column)) for column in split_columns(rows, lines[first:])]
    return rows, columns


def read_table(
    file: str, text: str, id_column: Column | None, wanted: Sequence[Column] | None
) -> Table:
    rows, columns = _columns(file, text)
    titled = _has_titles(columns, [id_column, *(wanted or ())])
    titles = [column[0] if titled else f"column {p}" for p, column in enumerate(columns)]
    # Files that were joined repeat their titles.
    kept = [r for r, row in enumerate(zip(*columns, strict=True)) if list(row) != titles]
    if not kept:
        rows.fail(0, "no targets follow the titles")
    rows, columns = rows.select(kept), [[column[row] for row in kept] for column in columns]
    rows, columns = without_totals(rows, columns)
    for title, column in zip(titles[1:], columns[1:], strict=True):
        if not title and any(column) and not all(column):
            rows.fail(
                column.index(next(filter(None, column))),
                f"there are more cells than titles; put quotes around a cell that holds "
                f"{rows.separator!r}",
            )

    filled = [place for place, column in enumerate(columns) if any(column)] or [0]
    if id_column is None:
        named = [place for place, title in enumerate(titles) if is_id_title(title)]
        exact = [place for place in named if titles[place].lower() == "id"]
        numbered = not titles[filled[0]] and all(map(str.isdecimal, columns[filled[0]]))
        id_place = (exact or (named if titles[filled[0]] or numbered else []) or filled)[0]
    else:
        id_place = _place("id_column", id_column, titles, file)
    if wanted is None:
        places = [place for place in filled if place != id_place and titles[place]]
    else:
        places = [_place("a column", column, titles, file) for column in wanted]
    if not places:
        rows.fail(0, "there is no column of targets beside the ids")
    if len({titles[place] for place in places}) < len(places):
        rows.fail(0, f"the columns {[titles[place] for place in places]!r:.300} repeat a title")
    return Table(
        columns[id_place],
        {titles[place]: columns[place] for place in places},
        lambda row: f"{file}, line {rows.lines[row]}",
        decimal_comma=rows.separator in ";\t|",
    )
