"""Text as lines and columns, as programs and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterator

from gpuload._formats.tables.table import MAX_LINES, Table

MAX_LINE_LENGTH = 100_000
HEADER_WITHIN = 12  # lines from the top; notes may stand above a table

_FILLER = ' \t\xa0,;|"'
# "#20_Rhythm.avi" is a clip of HMDB51, so a comment needs a space after its mark.
_COMMENT = re.compile(r"#+(\s|$)")
_IN_QUOTES = re.compile(r"""\s*(?:"(?!\s+")((?:[^"]|"")++)"|'(?!\s+')([^']++)')[\s,;]*""")


def content_lines(file: str, text: str) -> tuple[Table, list[str], dict[int, str]]:
    """Give a table without cells, its lines, and by number the empty lines and the comments."""
    if text.count("\n") > MAX_LINES:
        raise ValueError(f"{file} has more than the limit of {MAX_LINES:,} lines; split it")
    lines = text.split("\n")
    if not lines[-1] and len(lines) > 1:
        lines.pop()
    table = Table(file, [], [], range(1, len(lines) + 1))
    if len(longest := max(lines, key=len)) > MAX_LINE_LENGTH:
        table.fail(
            lines.index(longest),
            f"it has {len(longest):,} characters, past the limit of {MAX_LINE_LENGTH:,}; put "
            "each clip on a line of its own",
        )
    if text.startswith("```"):
        table.fail(0, "this is a Markdown fence; take out the first line and the last")
    skipped = {
        number: line
        for number, line in enumerate(lines, 1)
        if not line.strip(_FILLER) or line.isspace() or (line[0] == "#" and _COMMENT.match(line))
    }
    if skipped:
        table.lines = [number for number in table.lines if number not in skipped]
        lines = [lines[number - 1] for number in table.lines]
    return table, lines, skipped


def unquoted(line: str) -> str | None:
    """What a line holds if it is all in quotes, as a spreadsheet saves what it never split."""
    found = _IN_QUOTES.fullmatch(line)
    return found and (found[2] or found[1].replace('""', '"'))


def cells_of(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [word.strip('"') for word in line.split()] or [""]
    return [c.strip() for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def split_columns(table: Table, lines: list[str], skipped: dict[int, str]) -> list[list[str]]:
    """Give the columns. A quoted cell may run over several lines, so `table.lines` may shrink."""
    separator = table.separator
    counts = list(map(str.count, lines, itertools.repeat(separator)))
    width = max(counts) + 1
    table.check_size(width, counts.index(width - 1))
    # With no quotes and no ragged rows, one split is much quicker than `csv`.
    joined = separator.join(lines)
    if min(counts) == width - 1 and '"' not in joined:
        flat = joined.split(separator)
        return [flat[place::width] for place in range(width)]
    rows: list[tuple[str, ...]] = []
    starts: list[int] = []

    def ended() -> Iterator[str]:
        # An added empty line comes back as an empty row, unless an open quote swallows it.
        for row, line in enumerate(itertools.chain(lines, [""])):
            if len(starts) > len(rows):  # Within quotes, an empty line or a comment is text.
                number = table.lines[row - 1]
                while len(starts) > len(rows) and (number := number + 1) in skipped:
                    yield skipped[number] + "\n"
            if len(starts) == len(rows):
                starts.append(row)
            yield line + "\n"

    try:
        for cells in csv.reader(ended(), delimiter=separator, skipinitialspace=True):
            rows.append(tuple(cells))  # The garbage collector stops visiting these, unlike lists.
    except csv.Error:
        table.fail(starts[-1], "a cell is too long; is a quote left open?")
    if rows.pop():
        table.fail(starts[-1], "a quote is opened and never closed")
    table.lines = [table.lines[start] for start in starts[:-1]]
    places = range(max(map(len, rows)))
    return [[row[place] if place < len(row) else "" for row in rows] for place in places]
