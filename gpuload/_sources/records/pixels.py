"""A record's pixel field as a track for the fused pass."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base import checks
from gpuload._base.errors import BadData
from gpuload._decode.decoder import RawFrames
from gpuload._decode.images import EncodedImages
from gpuload._decode.limits import check_size
from gpuload._plan.colour import Normalize
from gpuload._plan.recipe import Recipe
from gpuload._worker.sample import Track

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


@lru_cache(maxsize=16)
def _numbers(time: int, parts: int) -> NDArray[np.int64]:
    if time > MAX_FRAMES:
        raise BadData(f"it has {time:,} frames, past the limit of {MAX_FRAMES:,}; split it up")
    return np.arange(time * parts).reshape(1, time, parts)


def frame_numbers(track: Track) -> NDArray[np.int64]:
    return _numbers(track.numbers.shape[1], 1)[..., 0]


def track_of(name: str, value: Any, shape: Shape | None, channels: int, recipe: Recipe) -> Track:
    if shape is None and channels == 3 and _is_encoded(value):
        return Track(name, EncodedImages([_flat(value)]), _numbers(1, 1), still=True)
    if shape is None and (found := channel_count(value, None)) != channels:
        raise BadData(f"its pixels have {found} channels, and the first record's have {channels}")
    if shape is None and _is_encoded_clip(value):
        return Track(name, EncodedImages(list(map(_flat, value))), _numbers(len(value), 1))
    array = _raw(value, shape)
    still = array.ndim < 4
    clip = np.atleast_3d(array)[None] if still else array
    check_size(clip.shape[2], clip.shape[1])
    if channels in (1, 3):
        return Track(name, RawFrames(clip), _numbers(len(clip), 1), channels, still)
    # The kernels know grey and RGB, so other pictures go through as one grey plane a channel.
    if recipe.functions or any(
        isinstance(transform, Normalize) and len(transform.mean) > 1
        for transform in recipe.transforms
    ):
        raise BadData(
            f"pixels of {channels} channels take no Lambda, and only one mean and deviation in "
            "Normalize; change the transforms"
        )
    numbers = _numbers(len(clip), channels)
    planes = [frame[..., channel] for frame in clip for channel in range(channels)]
    return Track(name, RawFrames(planes), numbers, 1, still)


def _flat(file: Any) -> Any:
    return file.ravel() if isinstance(file, np.ndarray) else file
