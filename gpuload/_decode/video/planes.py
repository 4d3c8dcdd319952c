"""A decoded video frame as upright 8-bit planes, with its colour matrix and chroma siting."""

import math
import re
import threading
import zlib
from functools import cache
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from gpuload._decode.decoder import FROM_RGB, FULL_RESOLUTION, Selection
from gpuload._decode.video.cropping import NO_CROP, Margins
from gpuload._decode.video.pyav import ONE_THREAD, display_matrix

_PLANAR = re.compile(r"(?:yuv[aj]?(4\d\d)p|gray)(?:(\d+)le)?")
_CHROMA_STEPS = {
    "444": (1, 1),
    "440": (1, 2),
    "422": (2, 1),
    "420": (2, 2),
    "411": (4, 1),
    "410": (4, 4),
}
_BT601 = (0.299, 0.114)
# Red and blue luma weights, by the matrix tag of ITU-T H.273.
_LUMA_WEIGHTS = {
    1: (0.2126, 0.0722),
    4: (0.30, 0.11),
    7: (0.212, 0.087),
    9: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
_YCGCO = 8
_HDR_TRANSFERS = (16, 18)  # PQ and HLG
_LIMITED_RANGE, _FULL_RANGE = 1, 2
_CENTRED_CHROMA = (
    *("mjpeg", "mpeg1video", "h261", "h263", "h263p", "flv1", "theora", "vp8"),
    *("msmpeg4v1", "msmpeg4v2", "msmpeg4v3", "wmv1", "wmv2"),
)
_CAREFUL: Any = 0x2 | 0x2000 | 0x40000  # SWS_BILINEAR, SWS_FULL_CHR_H_INT and SWS_ACCURATE_RND


class _PerThread(threading.local):
    """PyAV's shared scaler may have started threads, and after a fork it waits for them forever."""

    def __init__(self) -> None:
        self.scaler = av.video.reformatter.VideoReformatter()


_own = _PerThread()


class Orientation(NamedTuple):
    """Transpose first, then mirror."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        a, b, c, d = display_matrix(frame)
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)


class Planes(NamedTuple):
    samples: list[NDArray[np.uint8]]
    chroma: tuple[float, float, float, float]
    to_rgb: tuple[float, ...]

    def room_for(self, count: int) -> Selection:
        """Pictures like this one, whose planes are left empty."""
        height, width = self.samples[0].shape
        return Selection(
            (width, height),
            lambda arena: [arena.add_planes(*self, copy=False) for _ in range(count)],
        )


@cache
def _to_rgb(tag: int, full_range: bool, grey: bool) -> tuple[float, ...]:
    red, blue = _LUMA_WEIGHTS.get(tag, _BT601)
    green = 1 - red - blue
    v_red, u_blue = 2 * (1 - red), 2 * (1 - blue)
    matrix = np.array(
        [[1, 0, v_red], [1, -blue * u_blue / green, -red * v_red / green], [1, u_blue, 0]]
    )
    if tag == _YCGCO:
        matrix = np.array([[1.0, -1, 1], [1, 1, 0], [1, -1, -1]])
    if grey:
        matrix[:, 1:] = 0
    if not full_range:
        matrix *= (255 / 219, 255 / 224, 255 / 224)
    offsets = -matrix @ (0 if full_range else 16, 128, 128)
    return tuple(np.column_stack([matrix, offsets]).ravel().tolist())


def _samples(plane: Any, dtype: str) -> NDArray[Any]:
    strides = plane.line_size, int(dtype[-1])
    return np.ndarray((plane.height, plane.width), dtype, plane, 0, strides)


def _to_8_bits(plane: Any, bits: int, stretch: bool) -> NDArray[np.uint8]:
    scale = 255 / (2**bits - 1) if stretch else 2.0 ** (8 - bits)
    levels = _samples(plane, "<u2") * np.float32(scale)
    return np.minimum(levels + 0.5, 255).astype(np.uint8)


def _stored_planes(frame: av.VideoFrame, codec: str) -> Planes:
    name = frame.format.name
    planar = _PLANAR.fullmatch(name)
    stored = frame.planes
    if not planar or stored[0].line_size < 0:
        converted = _own.scaler.reformat(
            frame, format="rgb24", interpolation=_CAREFUL, **ONE_THREAD
        )
        rgb: Any = converted.to_ndarray()
        return Planes([rgb[..., c] for c in range(3)], FULL_RESOLUTION, FROM_RGB)

    subsampling, bits = planar.groups()
    grey = subsampling is None
    full_range = frame.color_range == _FULL_RANGE or "yuvj" in name
    full_range |= grey and frame.color_range != _LIMITED_RANGE
    samples = [
        _to_8_bits(plane, int(bits), full_range and p == 0) if bits else _samples(plane, "u1")
        for p, plane in enumerate(stored[: 1 if grey else 3])
    ]
    step_x, step_y = _CHROMA_STEPS[subsampling or "444"]
    left = 0.0 if codec in _CENTRED_CHROMA else (1 - step_x) / 2
    return Planes(samples, (left, 0.0, step_x, step_y), _to_rgb(frame.colorspace, full_range, grey))


def is_hdr(context: av.VideoCodecContext) -> bool:
    return context.color_trc in _HDR_TRANSFERS


def _cropped(planes: Planes, crop: Margins) -> Planes:
    """A crop that would leave nothing is wrong, and is ignored."""
    if crop == NO_CROP:
        return planes
    (luma, *chroma), (left, top, step_x, step_y), to_rgb = planes
    right, bottom = luma.shape[1] - crop.right, luma.shape[0] - crop.bottom
    if right <= crop.left or bottom <= crop.top:
        return planes
    rows = slice(int(crop.top // step_y), math.ceil(bottom / step_y))
    columns = slice(int(crop.left // step_x), math.ceil(right / step_x))
    samples = [
        luma[crop.top : bottom, crop.left : right],
        *(each[rows, columns] for each in chroma),
    ]
    siting = left - crop.left % step_x, top - crop.top % step_y, step_x, step_y
    return Planes(samples, siting, to_rgb)


def upright_planes(
    frame: av.VideoFrame, codec: str, orientation: Orientation, crop: Margins = NO_CROP
) -> Planes:
    samples, (left, top, step_x, step_y), to_rgb = _cropped(_stored_planes(frame, codec), crop)
    if orientation.transpose:
        samples = [plane.T for plane in samples]
        left, top, step_x, step_y = top, left, step_y, step_x
    if orientation.mirror_x:
        samples = [plane[:, ::-1] for plane in samples]
        left = samples[0].shape[1] - left - samples[-1].shape[1] * step_x
    if orientation.mirror_y:
        samples = [plane[::-1] for plane in samples]
        top = samples[0].shape[0] - top - samples[-1].shape[0] * step_y
    return Planes(samples, (left, top, step_x, step_y), to_rgb)


def checksum(frame: av.VideoFrame) -> int:
    """Of the frame's pixels, without the padding between rows."""
    total = 0
    for plane in _stored_planes(frame, "").samples:
        total = zlib.crc32(np.ascontiguousarray(plane).data, total)
    return total
