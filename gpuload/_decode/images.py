"""Still images: JPEG to planes natively, and everything else through Pillow."""

import io
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from gpuload import _native
from gpuload._base.errors import BadData
from gpuload._decode.decoder import OnSize, add_array
from gpuload._decode.limits import MAX_PIXELS, check_size, open_regular

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF")
_LEFT_TO_PILLOW = -1


def read_image(file: str | io.BytesIO, name: str, grey: bool) -> NDArray[np.uint8]:
    """The upright picture, as (H, W) or (H, W, 3)."""
    try:
        with (
            open_regular(file, "it") if isinstance(file, str) else file as opened,
            warnings.catch_warnings(action="ignore"),
            Image.open(opened, formats=_FORMATS) as image,
        ):
            check_size(*image.size)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I"):
                return (np.asarray(image).clip(0, 65535) / 257 + 0.5).astype(np.uint8)
            return np.asarray(image.convert("L" if grey or image.mode in ("L", "LA") else "RGB"))
    except UnidentifiedImageError:
        raise BadData(f"{name} is not a whole {', '.join(_FORMATS)} image") from None
    except Image.DecompressionBombError:
        raise BadData(
            f"{name} is past the limit of {MAX_PIXELS:,} pixels; store it smaller"
        ) from None
    except (OSError, SyntaxError, ValueError, BadData) as error:
        raise BadData(f"{name}: {getattr(error, 'strerror', None) or error}") from None


def _size(pixels: NDArray[np.uint8]) -> tuple[int, int]:
    return pixels.shape[1], pixels.shape[0]


class ImageFiles:
    """`count` image files; `path_of` gives the path of each.

    JPEGs of at least twice `short_side` are shrunk as they are decoded, and keep their full size.
    """

    def __init__(
        self, count: int, path_of: Callable[[int], str], *, grey: bool = False, short_side: int = 0
    ) -> None:
        self._count = count
        self.path_of = path_of
        self._grey = grey
        self._short_side = short_side

    def __len__(self) -> int:
        return self._count

    def decode(self, arena: _native.Arena, numbers: Sequence[int], on_size: OnSize) -> list[int]:
        paths = [self.path_of(number) for number in numbers]
        encoded = [os.fsencode(path) for path in paths]
        first = None
        size = _native.jpeg_file_size(encoded[0])
        if size is None:
            first = self._read(paths[0])
            size = _size(first)
        try:
            check_size(*size)
        except BadData as error:
            raise BadData(f"{paths[0]}: {error}") from None
        on_size(*size)
        try:
            pictures = arena.add_jpeg_files(encoded, self._grey, self._short_side)
        except ValueError as error:
            cause, path = error.args
            raise BadData(f"{os.fsdecode(path)}: {cause}") from None
        for i, picture in enumerate(pictures):
            if picture == _LEFT_TO_PILLOW:
                pixels = first if i == 0 and first is not None else self._read(paths[i])
                pictures[i] = add_array(arena, pixels)
        return pictures

    def _read(self, path: str) -> NDArray[np.uint8]:
        return read_image(path, path, self._grey)


class EncodedImages:
    """As `ImageFiles`, for files that are already in memory, each as bytes or another buffer."""

    def __init__(self, files: Sequence[Any], *, grey: bool = False, short_side: int = 0) -> None:
        self._files = files
        self._grey = grey
        self._short_side = short_side

    def __len__(self) -> int:
        return len(self._files)

    def decode(self, arena: _native.Arena, numbers: Sequence[int], on_size: OnSize) -> list[int]:
        files = [np.frombuffer(self._files[number], np.uint8) for number in numbers]
        first = None
        size = _native.jpeg_size(files[0]) or _size(first := self._read(files[0], numbers[0]))
        check_size(*size)
        on_size(*size)
        try:
            pictures = arena.add_jpegs(files, self._grey, "auto", self._short_side)
        except ValueError as error:
            cause, i = error.args
            raise BadData(f"image {numbers[i]}: {cause}") from None
        for i, picture in enumerate(pictures):
            if picture == _LEFT_TO_PILLOW:
                pixels = first if i == 0 and first is not None else self._read(files[i], numbers[i])
                pictures[i] = add_array(arena, pixels)
        return pictures

    def _read(self, file: NDArray[np.uint8], number: int) -> NDArray[np.uint8]:
        return read_image(io.BytesIO(file.data), f"image {number}", self._grey)
