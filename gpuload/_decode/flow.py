"""Optical flow as grey frames: number 2i is x of flow frame i, and 2i + 1 is its y."""

import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._decode.decoder import OnSize, add_array
from gpuload._decode.limits import MAX_PIXELS, check_size, open_regular
from gpuload._native import Arena

_UNKNOWN_ABOVE = 1e9
_PNG_EXTRAS_BYTES = 1 << 20
_PNG_16_BIT_RGB = b"\x10\x02"


def to_levels(flow: NDArray[Any], bound: float) -> NDArray[np.uint8]:
    """The stored level of a displacement in pixels."""
    return np.rint((np.clip(flow, -bound, bound) + bound) * 255 / (2 * bound)).astype(np.uint8)


def _read_middlebury(path: str) -> NDArray[np.float32]:
    with open_regular(path, path) as file:
        magic, width, height = struct.unpack("<4sii", file.read(12).ljust(12))
        if magic != b"PIEH" or min(width, height) < 1:
            raise BadData(f"{path} is not a Middlebury .flo file")
        check_size(width, height)
        if os.fstat(file.fileno()).st_size < 12 + width * height * 8:
            raise BadData(f"{path} is cut short")
        flow = np.frombuffer(file.read(width * height * 8), "<f4").reshape(height, width, 2)
    return np.where((np.abs(flow) <= _UNKNOWN_ABOVE).all(axis=2, keepdims=True), flow, 0)


def _read_kitti(path: str) -> NDArray[np.float32]:
    # Pillow would silently drop the low 8 bits.
    with open_regular(path, path) as file:
        header = file.read(26)
        if not header.startswith(b"\x89PNG") or header[24:] != _PNG_16_BIT_RGB:
            raise BadData(f"{path} is not KITTI flow, which is a 16-bit PNG with three channels")
        width, height = struct.unpack(">II", header[16:24])
        check_size(width, height)
        # No PNG needs more than this for its pixels, however long the file is.
        packet = av.Packet(header + file.read(8 * width * height + _PNG_EXTRAS_BYTES))
    decoder = av.VideoCodecContext.create("png", "r")
    decoder.thread_count = 1
    decoder.options = {"err_detect": "crccheck+explode", "max_pixels": str(MAX_PIXELS)}
    try:
        (frame,) = decoder.decode(packet)
    except (av.FFmpegError, ValueError):
        raise BadData(f"{path} is damaged or cut short") from None
    values = frame.to_ndarray()[..., :3].astype(np.float32)
    return np.where(values[..., 2:] > 0, (values[..., :2] - 32768) / 64, 0)


class FlowFields:
    """`count` files that each hold both directions in pixels. Unknown flow reads as none."""

    def __init__(self, count: int, path_of: Callable[[int], str], bound: float) -> None:
        self._count = count
        self._path_of = path_of
        self._bound = bound

    def __len__(self) -> int:
        return 2 * self._count

    def decode(self, arena: Arena, numbers: Sequence[int], on_size: OnSize) -> list[int]:
        pictures: list[int] = []
        loaded = None
        for number in numbers:
            frame, direction = divmod(number, 2)
            if frame != loaded:
                path = self._path_of(frame)
                read = _read_middlebury if path.lower().endswith(".flo") else _read_kitti
                levels, loaded = to_levels(read(path).astype(np.float64), self._bound), frame
            if not pictures:
                on_size(levels.shape[1], levels.shape[0])
            pictures.append(add_array(arena, levels[..., direction]))
        return pictures
