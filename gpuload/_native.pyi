from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

HAS_AVX2: bool
JPEG_LIBRARY: str
MAX_SIDE: int
READ_SLACK: int
RECORD_SIZES: tuple[int, int, int, int]

class JpegError(ValueError): ...

class Arena:
    """Reused memory in which one sample's plan is built. Pictures are known by their index."""

    may_defer: bool  # whether a lone JPEG is left for `decode_deferred`
    @property
    def has_deferred(self) -> bool: ...
    def clear(self) -> None: ...
    def focus(self, left: float, top: float, right: float, bottom: float, /) -> None:
        """Keep only this part, in fractions, of the pictures added from now on."""
    def add_planes(
        self,
        planes: Sequence[NDArray[np.uint8]],
        chroma: Sequence[float],
        to_rgb: Sequence[float],
        luma: Sequence[float] = (0, 0, 1, 1),
        size: tuple[int, int] | None = None,
    ) -> int:
        """Copy one or three planes. `chroma` is (left, top, step x, step y) of the last two.

        `luma` is that of the first, and `size` the picture's, if it is not the first plane's.
        """
    def add_frames(
        self, clip: NDArray[np.uint8], numbers: Sequence[int], to_rgb: Sequence[float], /
    ) -> list[int]:
        """Copy these frames of a (T, H, W, C) array with one channel or three."""
    def add_jpeg(self, file: NDArray[np.uint8], luma_only: bool, /) -> int:
        """Decode a JPEG; -1 if it is left to Pillow."""
    def add_jpegs(
        self,
        files: Sequence[NDArray[np.uint8]],
        luma_only: bool,
        decoder: Literal["auto", "library", "own", "portable"] = "auto",
        short_side: int = 0,
    ) -> list[int]:
        """As `add_jpeg`, and faster: files are decoded several at a time.

        A damaged one raises `ValueError(cause, position)`. Any `decoder` but "auto" stands alone,
        and gives -1 for what it does not take; "portable" is our own without AVX2. Files of at
        least twice `short_side` are shrunk in the DCT, as kernels/jpeg.h says.
        """
    def add_jpeg_files(
        self, paths: Sequence[bytes], luma_only: bool, short_side: int = 0
    ) -> list[int]:
        """As `add_jpegs`, from paths. A damaged one raises `ValueError(cause, path)`."""
    def add_pictures(self, table: bytes, /) -> int:
        """Append ready-made picture records; gives the index of the first."""
    def pictures(self) -> bytes: ...
    def seal(self, views: bytes, jobs: bytes, /) -> None:
        """Append the tables, which makes `data()` a complete plan."""
    def data(self) -> NDArray[np.uint8]:
        """The bytes in use. Valid only until the arena is next changed."""

def decode_deferred(arenas: Sequence[Arena], /) -> list[bool]:
    """Decode their JPEGs together. False for a sample to load again, without `may_defer`."""

def jpeg_size(file: NDArray[np.uint8], /) -> tuple[int, int] | None:
    """Width and height, or None unless this is a JPEG that is stored upright."""

def jpeg_file_size(path: bytes, /) -> tuple[int, int] | None: ...
def render(
    plan: NDArray[np.uint8],
    batch: NDArray[np.uint8],
    cache: NDArray[np.uint8] | None = None,
    avx2: bool = True,
) -> None:
    """Run a plan on the CPU. READ_SLACK readable bytes must follow `plan` and `cache`."""

def run_pickle(data: bytes, rules: object, most_opcodes: int, most_marks: int, /) -> Any:
    """The value of a pickle. `rules` is that of gpuload/_decode/plain_pickle.py."""

def export_array(
    address: int,
    shape: Sequence[int],
    code: int,
    bits: int,
    device_type: int,
    device_id: int,
    owner: object,
    /,
) -> Any:
    """A DLPack producer whose capsules keep `owner` alive."""
