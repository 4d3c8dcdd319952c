"""A record's pixel field as a clip."""

import math
from collections.abc import Iterable, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base import checks
from gpuload._base.errors import BadData
from gpuload._decode.decoder import RawFrames
from gpuload._decode.images import Images
from gpuload._decode.limits import check_size
from gpuload._plan.fields import PixelField
from gpuload._sources.request import ClipRequest, whole_clip

MAX_FRAMES = 100_000
MAX_CHANNELS = 64
_FORMS = "(T, H, W, C), (H, W, C) or (H, W)"

Shape = tuple[int, ...]


def checked_shape(shape: Any) -> Shape:
    if not isinstance(shape, Iterable) or isinstance(shape, str):
        raise TypeError(f"shape must be {_FORMS}, not {shape!r}")
    sides = tuple(checks.whole("each side of shape", side) for side in shape)
    if len(sides) not in (2, 3, 4) or channels_of(sides) > MAX_CHANNELS:
        raise ValueError(f"shape must be {_FORMS} with C up to {MAX_CHANNELS}, not {sides}")
    return sides


def channels_of(shape: Shape) -> int:
    return shape[-1] if len(shape) > 2 else 1


def _is_encoded(value: Any) -> bool:
    """`cv2.imencode` gives an array of shape (n,), or (n, 1) in older releases."""
    if isinstance(value, np.ndarray):
        return value.dtype == np.uint8 and value.ndim > 0 and value.shape[1:] in ((), (1,))
    return isinstance(value, bytes | bytearray)


def _is_encoded_clip(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_encoded, value))


def channel_count(value: Any, shape: Shape | None) -> int:
    """Encoded images are always decoded to RGB."""
    if shape is None and (_is_encoded(value) or _is_encoded_clip(value)):
        return 3
    return channels_of(_raw(value, shape).shape)


def _raw(value: Any, shape: Shape | None) -> NDArray[np.uint8]:
    if shape is not None and type(value) is bytes and len(value) == math.prod(shape):
        return np.ndarray(shape, np.uint8, value)
    if isinstance(value, list | tuple) and value:
        frames = [_uint8(frame) for frame in value]
        if len({frame.shape for frame in frames}) > 1:
            raise BadData("its raw frames differ in size")
        array = np.stack([np.atleast_3d(frame) for frame in frames])
    else:
        array = _uint8(value)
    if shape is None:
        if array.ndim not in (2, 3, 4) or not array.size or channels_of(array.shape) > MAX_CHANNELS:
            raise BadData(f"its pixels have shape {array.shape}, not {_FORMS}; give shape=")
        return array
    if array.size != math.prod(shape):
        raise BadData(
            f"its pixels are {array.size:,} bytes, and shape={shape} takes {math.prod(shape):,}; "
            "correct shape, or leave it out for encoded images"
        )
    return array.reshape(shape)


def _uint8(value: Any) -> NDArray[np.uint8]:
    if isinstance(value, bytes | bytearray):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray) and value.dtype == np.uint8:
        return value
    found = value.dtype if isinstance(value, np.ndarray) else type(value).__name__
    raise BadData(f"pixels must be an encoded image, a list of them or raw uint8, not {found}")


def record_clip(field: PixelField, value: Any, shape: Shape | None, where: str) -> ClipRequest:
    channels = field.channels
    if shape is None and channels == 3 and _is_encoded(value):
        return whole_clip(field, Images.in_memory([_flat(value)]), still=True, where=where)
    if shape is None and (found := channel_count(value, None)) != channels:
        raise BadData(f"its pixels have {found} channels, and the first record's have {channels}")
    if shape is None and _is_encoded_clip(value):
        _check_length(value)
        return whole_clip(field, Images.in_memory([*map(_flat, value)]), still=False, where=where)
    array = _raw(value, shape)
    still = array.ndim < 4
    clip: Any = np.atleast_3d(array)[None] if still else array
    check_size(clip.shape[2], clip.shape[1])
    _check_length(clip)
    if field.parts > 1:
        clip = [frame[..., channel] for frame in clip for channel in range(channels)]
    return whole_clip(field, RawFrames(clip), still=still, where=where)


def _check_length(clip: Sized) -> None:
    if len(clip) > MAX_FRAMES:
        raise BadData(f"it has {len(clip):,} frames, past the limit of {MAX_FRAMES:,}; split it up")


def _flat(file: Any) -> Any:
    return file.ravel() if isinstance(file, np.ndarray) else file
