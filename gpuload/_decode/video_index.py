"""Which packets give frame i of a sequential decode.

Timestamps answer that only where the container makes them sound. Every other file is decoded
once, and its frames are then recognised by checksum.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._decode.video_file import STRICT_CODECS, VideoFile
from gpuload._decode.video_planes import checksum

INDEX_VERSION = 1
MAX_PACKETS = 20_000_000
NO_TIME = np.iinfo(np.int64).min

_SOUND_CONTAINERS = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm")
_ONE_PICTURE_A_PACKET = ("h264", "hevc", "vp9", "av1", "mjpeg", "prores", "ffv1", "png")

PACKET = np.dtype([("time", "<i8"), ("position", "<i8"), ("size", "<i4")])
# Packets count from 0 in file order. A frame is made from `packet`, decoding from `key` on, and
# the decoder can give it up once it has been fed `last`.
FRAME = np.dtype(
    [
        ("packet", "<i4"),
        ("key", "<i4"),
        ("last", "<i4"),
        ("checksum", "<u4"),
        ("damaged", "?"),
        ("seconds", "<f8"),
    ]
)


@dataclass(frozen=True)
class VideoIndex:
    packets: NDArray[Any]
    frames: NDArray[Any]
    checksummed: bool
    cut_short: bool

    @cached_property
    def is_in_file_order(self) -> bool:
        return bool((np.diff(self.frames["packet"]) > 0).all())

    @cached_property
    def has_open_gops(self) -> bool:
        """Whether some frame is stored after a key frame and shown before it."""
        latest_packet = np.maximum.accumulate(self.frames["packet"])
        keys = self.frames["key"]
        return bool(((np.diff(keys) > 0) & (latest_packet[:-1] > keys[1:])).any())

    def tobytes(self) -> bytes:
        file = io.BytesIO()
        for array in (self.packets, self.frames, np.array([self.checksummed, self.cut_short])):
            np.save(file, array, allow_pickle=False)
        return file.getvalue()

    @classmethod
    def frombytes(cls, data: bytes) -> "VideoIndex":
        file = io.BytesIO(data)
        packets, frames, flags = (np.load(file, allow_pickle=False) for _ in range(3))
        return cls(packets, frames, *flags.tolist())


class _Scan:
    """One pass over the packets. A partial last packet is left out."""

    def __init__(self, file: VideoFile) -> None:
        self._file = file
        self.rows: list[tuple[int, int, int]] = []
        self.cut_short = False

    def __iter__(self) -> Iterator[Any]:
        packets = self._file.packets()
        packet = next(packets, None)
        while packet is not None:
            following = next(packets, None)
            if following is None and packet.is_corrupt:
                self.cut_short = True
                return
            if len(self.rows) == MAX_PACKETS:
                raise BadData(f"it has more than the limit of {MAX_PACKETS} packets")
            time = packet.dts if packet.pts is None else packet.pts
            self.rows.append((NO_TIME if time is None else time, packet.pos or -1, packet.size))
            yield packet
            packet = following

    def index(self, frames: NDArray[Any], checksummed: bool) -> VideoIndex:
        if not len(frames):
            raise BadData("no picture in it can be decoded")
        packets = np.array(self.rows, PACKET)
        return VideoIndex(packets, frames, checksummed, self.cut_short or self._ends_early(packets))

    def _ends_early(self, packets: NDArray[Any]) -> bool:
        container, stream = self._file.container, self._file.stream
        last = int(packets["time"].max())
        if container.format.name == "avi":
            return last + 4 < stream.frames
        if container.format.name == _SOUND_CONTAINERS[0]:
            return len(packets) < len(stream.index_entries)
        hours, _, rest = stream.metadata.get("DURATION", "").partition(":")
        try:
            declared = int(hours) * 3600 + int(rest[:2]) * 60 + float(rest[3:])
        except ValueError:
            return False
        gap = np.diff(np.sort(packets["time"])).max(initial=0) * stream.time_base
        return len(packets) > 1 and declared - last * stream.time_base > 2 * gap + 0.1


def has_sound_timestamps(file: VideoFile) -> bool:
    return file.container.format.name in _SOUND_CONTAINERS and file.codec in _ONE_PICTURE_A_PACKET


def index_by_timestamps(file: VideoFile, kept: list[Any] | None) -> VideoIndex | None:
    """None if the timestamps turn out to be unsound. The packets read are appended to `kept`."""
    scan = _Scan(file)
    flags = []
    for packet in scan:
        flags.append((packet.is_keyframe, packet.is_discard, packet.pts is None))
        if kept is not None:
            kept.append(packet)
    if not flags:
        return None
    is_key, hidden, untimed = np.array(flags).T
    times = np.array([row[0] for row in scan.rows])
    order = np.argsort(times, kind="stable")
    keys = np.flatnonzero(is_key)
    shown = order[~hidden[order]]
    if untimed.any() or not is_key[0] or not len(shown) or times[shown[0]] < times[0]:
        return None
    if (np.diff(times[order]) == 0).any() or (np.diff(times[keys]) < 0).any():
        return None
    frames = np.zeros(len(shown), FRAME)
    frames["packet"] = frames["last"] = shown
    # By time, not by position: the leading frames of an open GOP need the GOP before.
    frames["key"] = keys[np.searchsorted(times[keys], times[shown], side="right") - 1]
    if (frames["key"] > frames["packet"]).any():
        return None
    frames["seconds"] = times[shown] * float(file.stream.time_base)
    return scan.index(frames, checksummed=False)


def feed(decoder: Any, packet: Any, number: int) -> list[Any] | None:
    """Decode one packet, or drain with None. Each frame's `pts` is the number of its packet.

    None if the decoder refuses the packet.
    """
    if packet is not None:
        packet.pts, packet.dts = number, None
    try:
        return decoder.decode(packet)
    except (av.InvalidDataError, av.PermissionError, av.ArgumentError, av.PatchWelcomeError):
        return None


def index_by_decoding(file: VideoFile) -> VideoIndex:
    scan = _Scan(file)
    rows: list[tuple[int, int, int, int, bool, float]] = []
    refused: list[int] = []
    key = 0

    def note(frames: list[Any] | None, fed: int) -> None:
        nonlocal key
        if frames is None and file.codec in STRICT_CODECS:
            refused.append(fed)
        for frame in frames or ():
            packet = fed if frame.pts is None else frame.pts
            key = packet if frame.key_frame and rows else key
            rows.append((packet, min(key, packet), fed, checksum(frame), frame.is_corrupt, 0.0))

    for number, packet in enumerate(scan):
        note(feed(file.decoder, packet, number), number)
    note(feed(file.decoder, None, 0), len(scan.rows) - 1)

    frames = np.array(rows, FRAME)
    first = frames["packet"][:1].sum()
    for number in (number for number in refused if number >= first):
        frames["damaged"] |= (frames["key"] <= number) & (number <= frames["packet"])
    if refused and refused[-1] == len(scan.rows) - 1:
        scan.cut_short = True
        frames = frames[frames["packet"] != refused[-1]]
    frames["seconds"] = _seconds(file, np.array([row[0] for row in scan.rows]), frames["packet"])
    return scan.index(frames, checksummed=True)


def _seconds(file: VideoFile, times: NDArray[np.int64], packets: NDArray[Any]) -> NDArray[Any]:
    """Packed frames carry each other's timestamps, so the set is right but not its order."""
    stamps = np.sort(times[packets])
    if len(stamps) and stamps[0] != NO_TIME and (np.diff(stamps) > 0).all():
        return stamps * float(file.stream.time_base)
    return np.arange(len(packets)) / float(file.stream.guessed_rate or 25)
