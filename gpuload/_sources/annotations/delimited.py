"""Lists with commas, semicolons, tabs or bars between their columns, with or without titles."""

import re
from collections.abc import Sequence

from gpuload._formats.tables.delimited import (
    HEADER_WITHIN,
    SAMPLE_LINES,
    cells_of,
    find_separator,
    split_columns,
)
from gpuload._formats.tables.rows import NUMBER, Rows, quoted, spread
from gpuload._formats.tables.table import TextTable
from gpuload._sources.annotations import kinetics, roles
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import Columns
from gpuload._sources.annotations.titled import places_by_title
from gpuload._sources.annotations.untitled import assign_roles
from gpuload._sources.files.search import VIDEO_SUFFIX_PATTERN, is_video_name

_SPACE_AFTER_VIDEO = re.compile(VIDEO_SUFFIX_PATTERN + r'"? +[^\s,;|]')


def separator_of(lines: list[str], columns: Columns, tree: Tree) -> str | None:
    """None for a list with spaces between its columns, or with one column."""
    sample = lines[:SAMPLE_LINES]
    if sum(bool(_SPACE_AFTER_VIDEO.search(line)) for line in sample) > len(sample) / 2:
        return None

    def merit(rows: list[list[str]]) -> tuple[int, ...]:
        titles = max(roles.known_titles(row, columns) for row in rows[:HEADER_WITHIN])
        videos = sum(any(map(is_video_name, row)) for row in rows)
        return titles, videos, len(rows), any(tree.has(row[0]) for row in rows)

    # A bar comes last, since it may part the classes within a cell.
    return find_separator(lines, "\t;,|", merit, lambda row: roles.known_titles(row, columns) > 1)


def _is_data(row: Sequence[str]) -> bool:
    return any(is_video_name(cell) or NUMBER.fullmatch(cell) or "/" in cell for cell in row)


def _find_header(top: list[list[str]], columns: Columns, tree: Tree) -> tuple[int, bool]:
    """How many rows of titles and notes come before the table, and whether it has a header."""
    # The header is the row with the most known titles above the first clip.
    filled = [sum(map(bool, row)) for row in top]
    best, most = 0, 0
    for number, row in enumerate(top):
        known = roles.known_titles(row, columns)
        if any(map(is_video_name, row)) or (known < 2 and filled[number] > 1 and tree.has(row[0])):
            break
        if (
            known > most
            and (known > 1 or not _is_data(row))
            and filled[number] >= min(2, max(filled))
        ):
            best, most = number, known
    if most > 1 or (most and not _is_data(top[best])):
        return best, True
    # No title is known. Pass over headings of one cell; then a row of words above data is titles.
    first = 0
    while filled[first] < min(2, filled[-1]) and not (
        any(map(is_video_name, top[first])) or tree.has(top[first][0])
    ):
        first += 1
    titled = first + 1 < len(top) and not _is_data(top[first]) and not tree.has(top[first][0])
    return first, titled and _is_data(top[first + 1])


def _untitled(rows: Rows, table: list[list[str]], tree: Tree) -> Rows:
    table = [column for column in table if any(map(str.strip, column))]
    if not table:
        rows.fail(0, "there is no path")
    samples = [[cell.strip() for cell in spread(column, 32)] for column in table]
    place = next((p for p, cells in enumerate(samples) if any(map(is_video_name, cells))), 0)
    others = [p for p in range(len(table)) if p != place]
    if len(others) < 2:
        places = {"path": [place], "label": others} if others else {"path": [place]}
        return roles.fill(rows, table, places, None)
    if places_of_kinetics := kinetics.untitled_places(samples, tree):
        rows.titles["path"] = kinetics.ID_TITLE
        return roles.fill(rows, table, places_of_kinetics, None)
    if place or not all(NUMBER.fullmatch(cell or "0") for p in others for cell in samples[p]):
        guess = [{place: "path", others[-1]: "label"}.get(p) for p in range(len(table))]
        rows.fail(
            0,
            f"{quoted(rows.separator.join(column[0] for column in table))} has {len(table)} "
            f"columns and no titles; give their roles, as in columns={tuple(guess[:12])}",
        )
    numbers = [" ".join(cells).strip() for cells in zip(*table[1:], strict=True)]
    return assign_roles(rows, list(map(str.strip, table[0])), numbers, tree)


def read_delimited(rows: Rows, lines: list[str], columns: Columns, tree: Tree) -> Rows:
    top = [cells_of(line, rows.separator) for line in lines[:HEADER_WITHIN]]
    first, titled = _find_header(top, columns, tree)
    if first and not titled and lines[first - 1][0] == '"' and lines[first - 1].count('"') == 1:
        first -= 1  # That is no heading, but the first line of a quoted cell.
    where = f"{rows.file}, line {rows.lines[first]}"
    heading = lines[first]
    lines, rows.lines = lines[first + titled :], rows.lines[first + titled :]
    if titled and heading in lines:  # files that were joined
        kept = [row for row, line in enumerate(lines) if line != heading]
        lines, rows = [lines[row] for row in kept], rows.select(kept)
    if not lines:
        raise ValueError(f"{where}: no clips follow the titles")
    table = split_columns(rows, lines)
    header = top[first] if titled else None
    if header:
        padded = table + [[""] * len(rows)] * (len(header) - len(table))
        rows.table = TextTable(header, rows.lines, padded, rows.separator)
    if columns.in_order:
        return roles.fill(rows, table, roles.places_in_order(columns.in_order, len(table)), header)
    if header is None:
        if columns.by_title:
            rows.fail(0, "the columns have no titles; give their roles in order, as a tuple")
        return _untitled(rows, table, tree)
    for column in table[len(header) :]:
        if extra := next(filter(str.strip, column), None):
            rows.fail(
                column.index(extra),
                f"there are more cells than the {len(header)} titles; put quotes around a cell "
                f"that holds {rows.separator!r}, or give columns=('path', 'labels')",
            )
    return roles.fill(rows, padded, places_by_title(header, padded, columns, where), header)
