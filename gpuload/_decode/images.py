"""Still images: JPEG to planes natively, and everything else through Pillow."""

import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from gpuload import _native
from gpuload._base.errors import BadData, placed
from gpuload._decode.decoder import Decoder, Selection, add_array
from gpuload._decode.limits import MAX_PIXELS, check_size
from gpuload._io.blob import Blob, BytesBlob, FileBlob
from gpuload._plan.frame_plan import MediaInfo

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF")
_LEFT_TO_PILLOW = -1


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
            return np.asarray(image.convert("L" if grey or image.mode in ("L", "LA") else "RGB"))
    except UnidentifiedImageError:
        raise BadData(f"{name} is not a whole {', '.join(_FORMATS)} image") from None
    except Image.DecompressionBombError:
        raise BadData(
            f"{name} is past the limit of {MAX_PIXELS:,} pixels; store it smaller"
        ) from None
    except (OSError, SyntaxError, ValueError, BadData) as error:
        raise BadData(f"{name}: {getattr(error, 'strerror', None) or error}") from None


class Images(Decoder):
    """Image files. `blobs` gives those with these numbers, so that it can fetch them together.

    JPEGs of at least twice `short_side` are shrunk as they are decoded, and keep their full size.
    """

    def __init__(
        self,
        info: MediaInfo,
        blobs: Callable[[Sequence[int]], Sequence[Blob]],
        *,
        grey: bool = False,
        short_side: int = 0,
    ) -> None:
        self.info = info
        self.blobs = blobs
        self._grey = grey
        self._short_side = short_side

    @classmethod
    def in_memory(cls, files: Sequence[Any], *, grey: bool = False) -> "Images":
        def blobs(numbers: Sequence[int]) -> list[Blob]:
            return [BytesBlob(files[number], f"image {number}") for number in numbers]

        return cls(MediaInfo.of(len(files)), blobs, grey=grey)

    def select(self, numbers: Sequence[int]) -> Selection:
        blobs, grey = self.blobs(numbers), self._grey
        # For small frames Python's system calls would cost as much as the decode, so the native
        # code opens local files itself.
        paths = [os.fsencode(b.path) for b in blobs if isinstance(b, FileBlob) and b.stop is None]
        local = len(paths) == len(blobs)
        files = [] if local else [np.frombuffer(blob.whole(), np.uint8) for blob in blobs]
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

        return Selection(size, decode)
