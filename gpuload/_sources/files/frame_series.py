"""Sorting the names in a folder into series that differ only in their number."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

# Text, the last number, more text, and the suffix. Names are joined by "/", which none contains.
_FRAME = re.compile(
    r"/(?!\.)((?:[^/]*[^/\d])?)(\d+)([^/\d]*)(\.(?:jpe?g|png|webp|bmp|p[pg]m|tiff?|flo))(?=/)",
    re.IGNORECASE | re.ASCII,
)
_NUMBER = re.compile(r"(\d+)", re.ASCII)
_USUAL_SERIES = 4  # RGB, x, y and one more
_HIGHEST_USUAL_NUMBER = 1 << 14

Key = tuple[str, str, bool]  # the text before the number, the text after it, and whether .flo
Files = list[tuple[str, str]]  # digits and suffix


def is_frame_name(name: str) -> bool:
    return _FRAME.match(f"/{name}/") is not None


@dataclass(frozen=True, slots=True)
class Series:
    """Files that differ only in their number. Regular names are kept as a pattern alone."""

    folder: str
    numbers: Sequence[int]
    pattern: tuple[str, int, str]  # text, digits, text
    names: Sequence[str] | None

    def __len__(self) -> int:
        return len(self.numbers)

    def path(self, i: int) -> str:
        if self.names is not None:
            return f"{self.folder}/{self.names[i]}"
        before, digits, after = self.pattern
        return f"{self.folder}/{before}{self.numbers[i]:0{digits}}{after}"

    def from_first(self) -> Sequence[int]:
        """The file numbers, counted from the first."""
        if isinstance(self.numbers, range):
            return range(len(self.numbers))
        return [number - self.numbers[0] for number in self.numbers]


def shape(key: Key) -> Key:
    """What is left of a key without the other numbers in its text."""
    return _NUMBER.sub("0", key[0]), _NUMBER.sub("0", key[1]), key[2]


def find_series(folder: str, names: list[str]) -> dict[Key, Series]:
    return _usual_series(folder, sorted(names)) or _any_series(folder, names)


@lru_cache(maxsize=8)
def _numerals(width: int, bits: int) -> list[str]:
    return [str(number).zfill(width) for number in range(1 << bits)]


def _usual_series(folder: str, names: list[str]) -> dict[Key, Series] | None:
    """The quick way, for padded numbers without gaps: each series is compared as one string.

    It gives what `_any_series` would, or None. Every sample from a new folder waits for it.
    """
    found: dict[Key, Series] = {}
    start = 0
    while start < len(names):
        match = _FRAME.match(f"/{names[start]}/")
        if match is None:
            start += 1
            continue
        before, digits, after, suffix = match.groups()
        key, ending = (before, after, suffix.lower() == ".flo"), after + suffix
        stop = bisect_right(names, before + "9" * len(digits) + ending, start)
        numbers = range(int(digits), int(digits) + stop - start)
        if len(found) == _USUAL_SERIES or numbers.stop > _HIGHEST_USUAL_NUMBER:
            return None
        numerals = _numerals(len(digits), max(numbers.stop.bit_length(), 10))
        expected = f"{ending}/{before}".join(numerals[numbers.start : numbers.stop])
        if shape(key) in map(shape, found) or "/".join(names[start:stop]) != (
            before + expected + ending
        ):
            return None
        found[key] = Series(folder, numbers, (before, len(digits), ending), None)
        start = stop
    return found


def _any_series(folder: str, names: list[str]) -> dict[Key, Series]:
    groups: dict[Key, Files] = defaultdict(list)
    for before, digits, after, suffix in _FRAME.findall("/".join(["", *names, ""])):
        groups[before, after, suffix.lower() == ".flo"].append((digits, suffix))
    alike: dict[Key, dict[Key, Files]] = defaultdict(dict)
    for key, files in groups.items():
        alike[shape(key)][key] = files

    found: dict[Key, Series] = {}
    for family in alike.values():
        if len(family) == 1 or any(map(_counts_frames, family.values())):
            found |= {key: _by_last_number(folder, key, files) for key, files in family.items()}
        else:
            found[min(family)] = _by_all_numbers(folder, family)
    return found


def _counts_frames(files: Files) -> bool:
    """Whether these last numbers count something, and are not the end of a time or the like."""
    numbers = {int(digits) for digits, _ in files}
    return len(numbers) > 1 and sum(n + 1 in numbers for n in numbers) >= len(numbers) / 2


def _compact(numbers: list[int]) -> Sequence[int]:
    gapless = numbers[-1] - numbers[0] + 1 == len(numbers)
    return range(numbers[0], numbers[-1] + 1) if gapless else numbers


def _by_last_number(folder: str, key: Key, files: Files) -> Series:
    """Of two files with one number, the usual suffix wins."""
    before, after, _ = key
    suffixes = [suffix for _, suffix in files]
    usual = max(sorted(set(suffixes)), key=suffixes.count)
    by_number = {int(file[0]): file for file in sorted(files, key=lambda f: (f[1] == usual, f))}
    numbers = sorted(by_number)
    width = len(by_number[numbers[0]][0])
    regular = all(by_number[n] == (str(n).zfill(width), usual) for n in numbers)
    names = None if regular else [before + after.join(by_number[n]) for n in numbers]
    return Series(folder, _compact(numbers), (before, width, after + usual), names)


def _by_all_numbers(folder: str, family: dict[Key, Files]) -> Series:
    """For names such as 0001_cam2.jpg and 1305031102.175304.png, in which the first counts most."""
    by_numbers = {}
    for (before, after, _), files in sorted(family.items()):
        for digits, suffix in sorted(files, reverse=True):
            name = before + digits + after + suffix
            by_numbers[tuple(map(int, _NUMBER.findall(name)))] = name
    rows = sorted(by_numbers)
    leading = next((list(c) for c in zip(*rows, strict=True) if c[0] != c[-1]), [0])
    numbers = _compact(leading) if len(set(leading)) == len(rows) else range(len(rows))
    return Series(folder, numbers, ("", 0, ""), [by_numbers[row] for row in rows])
