"""The pixels that a user's data set gives, as a clip."""

import io
import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuload._base.errors import BadData
from gpuload._decode.decoder import RawFrames
from gpuload._decode.images import Images
from gpuload._decode.kept import borrow
from gpuload._decode.levels import stored_values
from gpuload._decode.limits import check_size
from gpuload._decode.moving import open_moving
from gpuload._io.blob import BytesBlob, FileBlob
from gpuload._plan.fields import PixelField, PixelRole
from gpuload._plan.frame_plan import Sampling
from gpuload._sources.request import ClipRequest, Media, whole_clip

_ENCODED = bytes | bytearray | memoryview


def held_clip(field: PixelField, value: Any) -> ClipRequest:
    """`value` is a picture, which gets no time axis, or a list or (T, H, W, C) array of them."""
    still = not isinstance(value, list | tuple) and getattr(value, "ndim", 0) != 4
    pictures = [value] if still else list(value)
    if not pictures:
        raise BadData(f"the field {field.name!r} holds no pictures")
    if all(isinstance(picture, _ENCODED) for picture in pictures):
        return whole_clip(field, Images.in_memory(pictures, grey=field.channels == 1), still=still)
    frames = [_raw(field.name, picture, field.channels) for picture in pictures]
    return whole_clip(field, RawFrames(frames), still=still)


def held_video(field: PixelField, value: Any, frames: Sampling, square_pixels: bool) -> ClipRequest:
    """`value` is a file's bytes, its path, or Hugging Face's dict of the two."""
    if isinstance(value, Mapping):
        value = value.get("bytes") or value.get("path") or value
    if isinstance(value, io.BytesIO):
        value = value.getvalue()
    if isinstance(value, _ENCODED):
        media, path = partial(open_moving, BytesBlob(value, field.name)), ""
    else:
        path = _local_path(field.name, value)
        blob = FileBlob(path)
        media = partial(borrow, path, blob.identity, partial(open_moving, blob))
    shown: dict[PixelRole, Media] = {"rgb": lambda: media().with_square_pixels(square_pixels)}
    return ClipRequest((field,), shown, frames, where=path)


def _local_path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        raise BadData(
            f"the field {name!r} must hold a video's bytes, its path, or a dict with 'bytes' "
            f"or 'path', not {value!r:.60}; give decoded frames as pixels="
        )
    if "://" in (path := os.path.expanduser(os.fsdecode(value))):
        raise BadData(f"the field {name!r} is a URL; give its bytes, or read it with Clips")
    return path


def _raw(name: str, picture: Any, channels: int) -> NDArray[np.uint8]:
    if isinstance(picture, Image.Image):
        picture = stored_values(picture, grey=channels == 1)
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
