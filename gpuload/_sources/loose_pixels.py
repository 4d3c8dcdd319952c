"""Pixels that a sample holds in memory, as a track for the fused transforms."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuload._base.errors import BadData
from gpuload._decode.decoder import Frames, RawFrames
from gpuload._decode.images import EncodedImages
from gpuload._decode.limits import check_size
from gpuload._worker.sample import Sample, Track

_ENCODED = bytes | bytearray | memoryview


def add_pixels(sample: Sample, name: str, value: Any, channels: int) -> None:
    """`value` is a picture, which gets no time axis, or a list or (T, H, W, C) array of them."""
    still = not isinstance(value, list | tuple) and getattr(value, "ndim", 0) != 4
    pictures = [value] if still else list(value)
    if not pictures:
        raise BadData(f"the field {name!r} holds no pictures")
    frames: Frames
    if all(isinstance(picture, _ENCODED) for picture in pictures):
        frames = EncodedImages(pictures, grey=channels == 1)
    else:
        frames = RawFrames([_raw(name, picture, channels) for picture in pictures])
    numbers = np.arange(len(pictures))[None]
    sample.add_tracks([Track(name, frames, numbers[..., None], channels, still)], numbers)


def _raw(name: str, picture: Any, channels: int) -> NDArray[np.uint8]:
    if isinstance(picture, Image.Image):
        picture = picture.convert("RGB" if channels == 3 else "L")
    array = np.asarray(picture)
    own_channels = array.shape[2] if array.ndim == 3 else 1
    if array.dtype != np.uint8 or array.ndim not in (2, 3) or own_channels not in (1, channels):
        raise BadData(
            f"each picture of {name!r} must be uint8 of shape (H, W, {channels}), not "
            f"{array.dtype} of shape {array.shape}; put the channels last, and leave scaling to "
            "the loader"
        )
    if not array.size:
        raise BadData(f"a picture of {name!r} is empty, with shape {array.shape}")
    check_size(array.shape[1], array.shape[0])
    return array
