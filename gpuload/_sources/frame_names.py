"""The numbered files of a frame folder: which are RGB, which are flow, and in what order."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from gpuload._base.errors import BadData

DIRECTION_FOLDERS = (("u", "v"), ("x", "y"), ("flow_x", "flow_y"))

# Text, the last number, more text, and the suffix. Names are joined by "/", which none contains.
_FRAME = re.compile(
    r"/(?!\.)((?:[^/]*[^/\d])?)(\d{1,18})([^/\d]*)(\.(?:jpe?g|png|webp|bmp|p[pg]m|tiff?|flo))(?=/)",
    re.IGNORECASE | re.ASCII,
)
_DIRECTION = re.compile(r"(?:(?<![a-z])|(?<=flow))([xu])(?=[^a-z]*$)", re.IGNORECASE)
_FLOW_NAME = re.compile(r"^[^a-z]*(flow[^a-z]*[xyuv]?|[xy]_)[^a-z]*$", re.IGNORECASE)
_USUAL_RGB = re.compile(r"(img|image|frame|rgb|color)?[^a-z]*", re.IGNORECASE)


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


@dataclass(frozen=True, slots=True)
class Listing:
    """The series of one folder."""

    pictures: tuple[Series, ...]  # those that may be RGB, likeliest first
    flow_like: tuple[Series, ...]  # named as flow, but with no partner here
    x: Series | None
    y: Series | None
    fields: Series | None  # both directions in one file
    ambiguous: bool

    def rgb(self, folder: str) -> Series:
        if not self.pictures:
            raise BadData(f"{folder} holds no numbered RGB frames, such as img_00001.jpg")
        if self.ambiguous:
            first, second = (os.path.basename(series.path(0)) for series in self.pictures[:2])
            raise BadData(
                f"{folder} holds two series of frames, {first} and {second}; move one elsewhere"
            )
        return self.pictures[0]


def _series(folder: str, before: str, after: str, files: list[tuple[str, str]]) -> Series:
    """`files` holds (digits, suffix). Of two files with one number, the usual suffix wins."""
    suffixes = [suffix for _, suffix in files]
    usual = max(sorted(set(suffixes)), key=suffixes.count)
    by_number = {int(file[0]): file for file in sorted(files, key=lambda f: (f[1] == usual, f))}
    numbers = sorted(by_number)
    width = len(by_number[numbers[0]][0])
    regular = all(by_number[n] == (str(n).zfill(width), usual) for n in numbers)
    names = None if regular else [before + after.join(by_number[n]) for n in numbers]
    gapless = numbers[-1] - numbers[0] + 1 == len(numbers)
    compact = range(numbers[0], numbers[-1] + 1) if gapless else numbers
    return Series(folder, compact, (before, width, after + usual), names)


def _other_direction(text: str) -> str:
    return _DIRECTION.sub(lambda match: chr(ord(match[1]) + 1), text)


@lru_cache(maxsize=8192)
def _list(folder: str, changed: int) -> Listing:
    groups = defaultdict(list)
    for before, digits, after, suffix in _FRAME.findall("/".join(["", *os.listdir(folder), ""])):
        groups[before, after, suffix.lower() == ".flo"].append((digits, suffix))
    ranked = sorted(groups, key=lambda key: (-len(groups[key]), key))
    found = {key: _series(folder, key[0], key[1], groups[key]) for key in ranked[:8]}

    x = y = fields = None
    for key in list(found):
        before, after, is_flo = key
        partners = {
            (_other_direction(before), after, False),
            (before, _other_direction(after), False),
        }
        partner = next((p for p in sorted(partners) if p != key and p in found), None)
        if is_flo:
            fields = fields or found[key]
            del found[key]
        elif partner and x is None and key in found:
            x, y = found.pop(key), found.pop(partner)

    flow_like = tuple(found.pop(key) for key in list(found) if _FLOW_NAME.search(key[0] + key[1]))
    if fields is None and flow_like and flow_like[0].path(0).lower().endswith(".png"):
        fields = flow_like[0]

    def likelihood(key: tuple[str, str, bool]) -> tuple[int, bool]:
        return len(found[key]), bool(_USUAL_RGB.fullmatch(key[0] + key[1]))

    keys = sorted(found, key=likelihood, reverse=True)[:2]
    ambiguous = len(keys) > 1 and likelihood(keys[0]) == likelihood(keys[1])
    return Listing(tuple(found[key] for key in keys), flow_like[:1], x, y, fields, ambiguous)


def list_folder(folder: str) -> Listing:
    return _list(folder, os.stat(folder).st_mtime_ns)
