"""Text as lines and columns, as programs and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any

from gpuload._formats.tables.rows import Rows

MAX_LINES = 20_000_000
MAX_LINE_LENGTH = 100_000
MAX_COLUMNS = 4096
MAX_CELLS = 200_000_000
HEADER_WITHIN = 12  # lines from the top; notes may stand above a table
SAMPLE_LINES = 100  # from which the separator is told

_FILLER = ' \t\xa0,;|"'
# "#20_Rhythm.avi" is a clip of HMDB51, so a comment needs a space after its mark.
_COMMENT = re.compile(r"#+(\s|$)")
_DECLARED_SEPARATOR = re.compile(r'"?sep=([\t;,|])"?[\t;,|]*', re.IGNORECASE)
_IN_QUOTES = re.compile(r"""\s*(?:"((?:[^"]|"")++)"|'([^']++)')[\s,;]*""")


def content_lines(file: str, text: str) -> tuple[Rows, list[str]]:
    """The lines that are neither empty nor comments, and rows that know their numbers."""
    if text.count("\n") > MAX_LINES:
        raise ValueError(f"{file} has more than the limit of {MAX_LINES:,} lines; split it")
    lines = text.split("\n")
    if not lines[-1] and len(lines) > 1:
        lines.pop()
    rows = Rows(file, range(1, len(lines) + 1))
    if len(longest := max(lines, key=len)) > MAX_LINE_LENGTH:
        rows.fail(
            lines.index(longest),
            f"it has {len(longest):,} characters, past the limit of {MAX_LINE_LENGTH:,}; put "
            "each clip on a line of its own",
        )
    empty = {
        row
        for row, line in enumerate(lines)
        if not line.strip(_FILLER) or line.isspace() or (line[0] == "#" and _COMMENT.match(line))
    }
    if empty:
        rows.skipped = {row + 1: lines[row] for row in empty}
        kept = [row for row in range(len(lines)) if row not in empty]
        return rows.select(kept), [lines[row] for row in kept]
    return rows, lines


def table_lines(file: str, text: str) -> tuple[Rows, list[str], str | None]:
    """As `content_lines`, and the separator if the first line declares it, as Excel's "sep=;"."""
    rows, lines = content_lines(file, text)
    if not (lines and (declared := _DECLARED_SEPARATOR.fullmatch(lines[0]))):
        return rows, lines, None
    rows.lines = rows.lines[1:]
    return rows, lines[1:], declared[1]


def unquoted(line: str) -> str | None:
    """What a line holds if it is all in quotes, as a spreadsheet saves what it never split."""
    found = _IN_QUOTES.fullmatch(line)
    return found and (found[2] or found[1].replace('""', '"'))


def cells_of(line: str, separator: str) -> list[str]:
    line = line[:MAX_LINE_LENGTH]
    return [c.strip() for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def find_separator(
    lines: list[str],
    candidates: str,
    merit: Callable[[list[list[str]]], Any],
    is_header: Callable[[list[str]], bool] = lambda _: False,
) -> str | None:
    """Of the candidates that split half of the first lines, or a header, the one of most merit.

    Cells hold separators too, in decimals and in lists of classes, and only the caller knows which.
    So it rates the rows that each candidate gives, and of equals its first candidate wins.
    """
    sample = lines[:SAMPLE_LINES]
    merits = {}
    for separator in candidates:
        rows = [row for line in sample if len(row := cells_of(line, separator)) > 1]
        if rows and (len(rows) >= len(sample) / 2 or is_header(rows[0])):
            merits[separator] = merit(rows)
    return max(merits, key=merits.__getitem__, default=None)


def split_columns(rows: Rows, lines: list[str]) -> list[list[str]]:
    """The columns. A quoted cell may run over several lines, so `rows.lines` may shrink."""
    separator = rows.separator
    counts = set(map(str.count, lines, itertools.repeat(separator)))
    width = max(counts) + 1
    if width > MAX_COLUMNS or width * len(lines) > MAX_CELLS:
        widest = max(range(len(lines)), key=lambda row: lines[row].count(separator))
        rows.fail(
            widest,
            f"{width:,} columns in {len(lines):,} rows pass the limit of {MAX_COLUMNS:,} columns "
            f"or {MAX_CELLS:,} cells; leave out the columns that are not needed",
        )
    # With no quotes and no ragged rows, one split is much quicker than `csv`.
    joined = separator.join(lines)
    if len(counts) == 1 and '"' not in joined:
        flat = joined.split(separator)
        return [flat[place::width] for place in range(width)]
    table: list[tuple[str, ...]] = []
    starts: list[int] = []

    def ended() -> Iterator[str]:
        # An added empty line comes back as an empty row, unless an open quote swallows it.
        for row, line in enumerate(itertools.chain(lines, [""])):
            if len(starts) > len(table):  # Within quotes, an empty line or a comment is text.
                number = rows.lines[row - 1]
                while len(starts) > len(table) and (number := number + 1) in rows.skipped:
                    yield rows.skipped[number] + "\n"
            if len(starts) == len(table):
                starts.append(row)
            yield line + "\n"

    try:
        for cells in csv.reader(ended(), delimiter=separator, skipinitialspace=True):
            table.append(tuple(cells))  # The garbage collector stops visiting these, unlike lists.
    except csv.Error:
        rows.fail(starts[-1], "a cell is too long; is a quote left open?")
    if table.pop():
        rows.fail(starts[-1], "a quote is opened and never closed")
    rows.lines = [rows.lines[start] for start in starts[:-1]]
    places = range(max(map(len, table)))
    return [[row[place] if place < len(row) else "" for row in table] for place in places]
