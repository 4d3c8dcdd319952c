"""The numbered files of a frame folder: which are RGB, which are flow, and in what order."""

import os
import re
from dataclasses import dataclass, replace

from gpuload._base.errors import BadData
from gpuload._base.recent import Recent
from gpuload._io.volume import LOCAL, Volume
from gpuload._sources.files.frame_series import Key, Series, find_series, is_frame_name, shape

__all__ = ["DIRECTION_FOLDERS", "Listing", "Series", "is_frame_name", "list_folder"]

DIRECTION_FOLDERS = (("u", "v"), ("x", "y"), ("flow_x", "flow_y"))

# denseflow writes a step other than 1 after the direction: flow_x_p2_00001.jpg.
_DIRECTION = re.compile(r"(?:(?<![a-z])|(?<=flow))([xu])(?=(?:_[pm]\d)?[^a-z]*$)", re.IGNORECASE)
_FLOW_NAME = re.compile(r"^[^a-z]*(flow[^a-z]*[xyuv]?|[xy]_)[^a-z]*$", re.IGNORECASE)
_USUAL_RGB = re.compile(r"(img|image|frame|rgb|color)?[^a-z]*", re.IGNORECASE)
_MOST_SERIES = 8
_REMEMBERED_BYTES = 32 << 20
_BYTES_A_LISTING = 600


@dataclass(frozen=True, slots=True)
class Listing:
    """The series of one folder."""

    pictures: tuple[Series, ...]  # those that may be RGB, likeliest first
    flow_like: tuple[Series, ...]  # named as flow, but with no partner here
    x: Series | None
    y: Series | None
    fields: Series | None  # both directions in one file
    float_maps: Series | None  # PFM, which may as well be depth
    ambiguous: bool
    left_out: str | None  # a lone file that is named just as the frames are

    def rgb(self, folder: str) -> Series:
        if not self.pictures:
            raise BadData(f"{folder} holds no numbered RGB frames, such as img_00001.jpg")
        if self.ambiguous:
            first, second = (os.path.basename(series.path(0)) for series in self.pictures[:2])
            raise BadData(
                f"{folder} holds two series of frames, {first} and {second}; move one elsewhere"
            )
        return self.pictures[0]


def _other_direction(text: str) -> str:
    return _DIRECTION.sub(lambda match: chr(ord(match[1]) + 1), text)


def _not_named_flow(key: Key) -> bool:
    return "flow" not in (key[0] + key[1]).lower()


def _classify(series: dict[Key, Series]) -> Listing:
    ranked = sorted(series, key=lambda key: (-len(series[key]), key))
    found = {key: series[key] for key in ranked[:_MOST_SERIES]}

    maps = sorted((key for key in found if key[2] == ".pfm"), key=_not_named_flow)
    float_maps = next(iter([found.pop(key) for key in maps]), None)

    x = y = fields = None
    for key in list(found):
        before, after, is_flo = key
        partners = {(_other_direction(before), after, ""), (before, _other_direction(after), "")}
        partner = next((p for p in sorted(partners) if p != key and p in found), None)
        if is_flo:
            fields = fields or found[key]
            del found[key]
        elif partner and key in found:
            pair = found.pop(key), found.pop(partner)
            x, y = (x, y) if x else pair

    flow_like = tuple(found.pop(key) for key in list(found) if _FLOW_NAME.search(key[0] + key[1]))
    if fields is None and flow_like and flow_like[0].path(0).lower().endswith(".png"):
        fields = flow_like[0]

    def likelihood(key: Key) -> tuple[int, bool]:
        return len(found[key]), bool(_USUAL_RGB.fullmatch(key[0] + key[1]))

    keys = sorted(found, key=likelihood, reverse=True)[:2]
    pictures = tuple(found[key] for key in keys)
    alike = len(keys) > 1 and shape(keys[0]) == shape(keys[1])
    ambiguous = len(keys) > 1 and (
        likelihood(keys[0]) == likelihood(keys[1]) or (alike and len(pictures[1]) > 1)
    )
    left_out = pictures[1].path(0) if alike else None
    return Listing(pictures, flow_like[:1], x, y, fields, float_maps, ambiguous, left_out)


_recent: Recent[Listing] = Recent(_REMEMBERED_BYTES)


def list_folder(folder: str, volume: Volume = LOCAL) -> Listing:
    key = folder, volume, volume.version(folder)
    if listing := _recent.get(key):
        return listing
    found = find_series(folder, volume.names(folder))
    listing = _classify({name: replace(series, volume=volume) for name, series in found.items()})
    _recent.put(key, listing, _BYTES_A_LISTING + sum(map(Series.memory, found.values())))
    return listing
