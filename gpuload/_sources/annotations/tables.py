"""From a file to its rows, by what the file holds."""

import re

from gpuload._sources.annotations.delimited import find_separator, read_delimited
from gpuload._sources.annotations.json_lists import read_json
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import Columns
from gpuload._sources.annotations.rows import Rows
from gpuload._sources.annotations.spaced import read_spaced
from gpuload._sources.annotations.text import is_json, read_text

MAX_LINES = 20_000_000
MAX_LINE_LENGTH = 100_000

_FILLER = ' \t\xa0,;|"'
# "#20_Rhythm.avi" is a clip of HMDB51, so a comment needs a space after its mark.
_COMMENT = re.compile(r"#+(\s|$)")
_ODD_START = re.compile(r'\n[\s,;|"#]')
DECLARED_SEPARATOR = re.compile(r'"?sep=([\t;,|])"?[\t;,|]*', re.IGNORECASE)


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
    if not (_ODD_START.match("\n" + text[:1]) or _ODD_START.search(text)) and text:
        return rows, lines
    empty = {
        row
        for row, line in enumerate(lines)
        if not line.strip(_FILLER) or line.isspace() or (line[0] == "#" and _COMMENT.match(line))
    }
    if empty:
        kept = [row for row in range(len(lines)) if row not in empty]
        return rows.select(kept), [lines[row] for row in kept]
    return rows, lines


def read_table(file: str, columns: Columns, tree: Tree) -> Rows:
    text = read_text(file)
    if is_json(text):
        return read_json(file, text, columns)
    rows, lines = content_lines(file, text)
    declared = DECLARED_SEPARATOR.fullmatch(lines[0]) if lines else None
    if declared:
        lines, rows.lines = lines[1:], rows.lines[1:]
    if not lines:
        raise ValueError(f"{file} lists no clips")
    if separator := declared[1] if declared else find_separator(lines, columns):
        rows.separator = separator
        return read_delimited(rows, lines, columns, tree)
    return read_spaced(rows, list(map(str.strip, lines)), columns, tree)
