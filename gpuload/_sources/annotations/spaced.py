"""Lists with spaces between their columns, where a path may hold spaces too."""

import re
from collections.abc import Sequence

from gpuload._formats.tables.numbers import NUMBER
from gpuload._formats.tables.rows import quoted, spread
from gpuload._formats.tables.table import Table
from gpuload._sources.annotations import roles
from gpuload._sources.annotations.locating import Tree
from gpuload._sources.annotations.roles import Options
from gpuload._sources.files.search import VIDEO_SUFFIX_PATTERN

_VIDEO_END = re.compile(VIDEO_SUFFIX_PATTERN + r'"?(?=\s|$)')
_UP_TO_VIDEO = re.compile(".*" + _VIDEO_END.pattern)
_LAST_NUMBERS = re.compile(r" ([-.0-9][-+.0-9e ]{0,200}+)\n")
_NUMBER_IN_PATH = re.compile(r" [-+.0-9eE]{0,40}+\n")
_TEXT_AFTER_VIDEO = re.compile(VIDEO_SUFFIX_PATTERN + " ")


def _split_numbers(line: str) -> tuple[str, str]:
    """The path is all that comes before the last numbers."""
    if line[0] == '"' and (end := line.find('"', 1)) > 0:
        return line[1:end], line[end + 1 :].lstrip()
    end = len(line)
    for word in reversed(line.split()[1:]):
        if not NUMBER.fullmatch(word):
            break
        end = line.rfind(word, 0, end)
    return line[:end].rstrip(), line[end:]


def _split_path(line: str) -> tuple[str, str]:
    """The path ends with the last video suffix, if there is one."""
    video = _UP_TO_VIDEO.match(line)
    if not video or line[0] == '"':
        return _split_numbers(line)
    return video[0], line[video.end() :].lstrip()


def _split_paths(lines: list[str]) -> tuple[list[str], list[str]]:
    """The path of each line, and what follows it."""
    # Most lists end each line in numbers, and one pass over the whole text splits those in half
    # the time. Its result stands only where going line by line could give no other.
    *parts, _ = _LAST_NUMBERS.split("\n".join([*lines, ""]))
    paths, rests = parts[::2], parts[1::2]
    if len(rests) == len(lines) and all(map(NUMBER.fullmatch, set(" ".join(set(rests)).split()))):
        joined = "\n".join([*paths, ""])
        if (
            '"' not in joined
            and "\t" not in joined
            and not (_NUMBER_IN_PATH.search(joined) or _TEXT_AFTER_VIDEO.search(joined))
        ):
            return paths, rests
    pairs = list(map(_split_path, lines))
    return [path for path, _ in pairs], [rest for _, rest in pairs]


def _split_from_right(text: str, most: int, least: int, tree: Tree) -> list[str]:
    """A path and `most` cells, or as few as `least` if the disk shows that the path is longer."""
    if least == most:
        return text.rsplit(None, most)
    splits = [text.rsplit(None, count) for count in range(most, least - 1, -1)]
    return next((cells for cells in splits if tree.has(cells[0])), splits[0])


def _split_by_roles(
    table: Table, lines: list[str], order: Sequence[str | None], tree: Tree
) -> list[list[str]]:
    """A column for each role. Spare words belong to the path, unless its end can be seen."""
    before, after = order.index("path"), len(order) - 1 - order.index("path")
    optional = sum(role in roles.SPAN_ROLES for role in order[before:])
    open_ended = order[-1] in roles.TAKE_THE_REST
    rows = []
    for row, line in enumerate(lines):
        *cells, rest = line.split(None, before)
        if not after:
            cells.append(rest.strip('"'))
        elif open_ended or rest[0] == '"' or _VIDEO_END.search(rest):
            path, rest = _split_path(rest)
            cells += [path, *rest.split(None, after - 1)]
        else:
            cells += _split_from_right(rest, after, after - optional, tree)
        if optional and not open_ended:
            cells = roles.with_blank_span(cells, order)
        if len(cells) < len(order) - (order[-1] == "labels"):
            table.fail(row, f"{quoted(line)} has too few columns for {tuple(order)}")
        rows.append([*cells, ""][: len(order)])
    return [list(column) for column in zip(*rows, strict=True)]


def _ends_in_its_label(line: str, tree: Tree) -> bool:
    """Whether the disk shows that all but the last word is a folder, such as "take 2"."""
    path = line.rsplit(None, 1)[0]
    return path != (usual := _split_path(line)[0]) and not tree.has(usual) and tree.has(path)


def _order_of(titles: list[str], options: Options) -> list[str | None]:
    """Give the roles of the titles as far as splitting needs them, with exactly one path."""
    named = {roles.title_key(t): role for role, ts in options.by_title.items() for t in ts}
    order = [named.get(roles.title_key(title), roles.role_of(title)) for title in titles]
    paths = [place for place, role in enumerate(order) if role == "path"] or [0]
    path = min(
        paths, key=lambda p: (roles.title_key(titles[p]) not in named, roles.rank_of(titles[p]))
    )
    return ["path" if p == path else None if p in paths else role for p, role in enumerate(order)]


def split_spaced(table: Table, lines: list[str], options: Options, tree: Tree) -> list[list[str]]:
    """Give a column for each role or title, or else the paths and what follows them."""
    order = options.in_order or (table.titles and _order_of(table.titles, options))
    if not order and any(_ends_in_its_label(line, tree) for line in spread(lines, 200)):
        order = "path", "label"
    return _split_by_roles(table, lines, order, tree) if order else list(_split_paths(lines))
