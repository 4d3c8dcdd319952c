"""Still images: JPEG to planes natively, and everything else through Pillow."""

import os
import struct
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from gpuload import _native
from gpuload._base import reporting
from gpuload._base.errors import BadData, placed
from gpuload._decode.decoder import Decoder, Selection, add_array
from gpuload._decode.limits import MAX_PIXELS, check_size
from gpuload._io.blob import Blob, BytesBlob, FileBlob
from gpuload._plan.frame_plan import MediaInfo

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF")
_LEFT_TO_PILLOW = -1
_TIFF_FLOATS = 3  # a sample format
_HIGHEST_UNIT_VALUE = 2  # filters leave pictures of 0..1 a little outside that range


def _float_levels(values: NDArray[np.float32]) -> NDArray[np.uint8]:
    """Floats do not say what white is. It is 1, unless they are plainly levels up to 255."""
    values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    white = 1 if high <= _HIGHEST_UNIT_VALUE else 255
    if low < -white / 4 or high > 2 * white or 0 < high < white / 16:
        reporting.notice(
            "some float images are neither in 0..1 nor in 0..255, so they come out clipped or "
            "nearly black; scale them to 0..1, or save them with 8 or 16 bits"
        )
    return (values.clip(0, white) * (255 / white) + 0.5).astype(np.uint8)


def _why_unread(blob: Blob) -> str:
    with (
        suppress(OSError, SyntaxError, ValueError, struct.error),
        warnings.catch_warnings(action="ignore"),
        blob.open() as opened,
    ):
        tags = TiffImagePlugin.ImageFileDirectory_v2(opened.read(8))
        opened.seek(tags.next)
        tags.load(opened)
        if _TIFF_FLOATS in tags.get(TiffImagePlugin.SAMPLEFORMAT, ()):
            return (
                "is a TIFF of floats, which is read only with one channel of 32 bits; save it so, "
                "or with whole numbers of 8 or 16 bits"
            )
    return f"is not a whole {', '.join(_FORMATS)} image"


def read_image(blob: Blob, grey: bool) -> NDArray[np.uint8]:
    """The upright picture, as (H, W) or (H, W, 3)."""
    name = blob.name
    try:
        with (
            blob.open() as opened,
            warnings.catch_warnings(action="ignore"),
            Image.open(opened, formats=_FORMATS) as image,
        ):
            check_size(*image.size)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):
                return (np.asarray(image).clip(0, 65535) / 257 + 0.5).astype(np.uint8)
            if image.mode != "F":
                mode = "L" if grey or image.mode in ("L", "LA") else "RGB"
                return np.asarray(image.convert(mode))
            floats = np.asarray(image)
    except UnidentifiedImageError:
        raise BadData(f"{name} {_why_unread(blob)}") from None
    except Image.DecompressionBombError:
        raise BadData(
            f"{name} is past the limit of {MAX_PIXELS:,} pixels; store it smaller"
        ) from None
    except (OSError, SyntaxError, ValueError, BadData) as error:
        raise BadData(f"{name}: {getattr(error, 'strerror', None) or error}") from None
    return _float_levels(floats)


class Images(Decoder):
    """Image files. `blobs` gives those with these numbers, so that it can fetch them together.

    JPEGs of at least twice `short_side` are shrunk as they are decoded, and keep their full size.
    Where `blobs` has to read them, `send_for` gives the hint without waiting.
    """

    def __init__(
        self,
        info: MediaInfo,
        blobs: Callable[[Sequence[int]], Sequence[Blob]],
        *,
        grey: bool = False,
        short_side: int = 0,
        send_for: Callable[[Sequence[int]], None] | None = None,
    ) -> None:
        self._send_for = send_for
        self.info = info
        self.blobs = blobs
        self._grey = grey
        self._short_side = short_side

    @classmethod
    def in_memory(cls, files: Sequence[Any], *, grey: bool = False) -> "Images":
        def blobs(numbers: Sequence[int]) -> list[Blob]:
            return [BytesBlob(files[number], f"image {number}") for number in numbers]

        return cls(MediaInfo.of(len(files)), blobs, grey=grey)

    def prefetch(self, numbers: Sequence[int]) -> None:
        if self._send_for:
            self._send_for(numbers)
        else:
            blobs = self.blobs(numbers)
            blobs[0].prefetch(blobs)

    def select(self, numbers: Sequence[int]) -> Selection:
        blobs, grey = self.blobs(numbers), self._grey
        # For small frames Python's system calls would cost as much as the decode, so the native
        # code opens local files itself.
        paths = [os.fsencode(b.path) for b in blobs if isinstance(b, FileBlob) and b.stop is None]
        local = len(paths) == len(blobs)
        files = [] if local else [np.frombuffer(d, np.uint8) for d in blobs[0].read_together(blobs)]
        size = _native.jpeg_file_size(paths[0]) if local else _native.jpeg_size(files[0])
        first = None
        if size is None:
            first = read_image(blobs[0], grey)
            size = first.shape[1], first.shape[0]
        try:
            check_size(*size)
        except BadData as error:
            raise placed(blobs[0].name, error) from None

        def decode(arena: _native.Arena) -> list[int]:
            try:
                if local:
                    pictures = arena.add_jpeg_files(paths, grey, self._short_side)
                else:
                    pictures = arena.add_jpegs(files, grey, "auto", self._short_side)
            except ValueError as error:
                cause, which = error.args
                name = blobs[paths.index(which) if local else which].name
                raise BadData(f"{name}: {cause}") from None
            for i, picture in enumerate(pictures):
                if picture == _LEFT_TO_PILLOW:
                    pixels = first if i == 0 and first is not None else read_image(blobs[i], grey)
                    pictures[i] = add_array(arena, pixels)
            return pictures

        return Selection(size, decode, may_wait=local and first is None)
