"""What every decoder offers: numbered frames that it can write into an arena."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuload._native import Arena

# Told the upright size of the first frame before anything is decoded, it may narrow the arena's
# region to what the crop needs.
OnSize = Callable[[int, int], None]

FULL_RESOLUTION = (0.0, 0.0, 1.0, 1.0)
FROM_GREY = (1, 0, 0, 0) * 3
FROM_RGB = (1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0)


class Frames(Protocol):
    def __len__(self) -> int: ...

    def decode(self, arena: Arena, numbers: Sequence[int], on_size: OnSize) -> list[int]:
        """Add the frames with these ascending, distinct numbers; return their picture indices."""


def add_array(arena: Arena, pixels: NDArray[np.uint8]) -> int:
    """Add a picture of shape (H, W), (H, W, 1) or (H, W, 3)."""
    if pixels.ndim == 3 and pixels.shape[2] == 3:
        return arena.add_planes([pixels[..., c] for c in range(3)], FULL_RESOLUTION, FROM_RGB)
    return arena.add_planes([pixels.reshape(pixels.shape[:2])], FULL_RESOLUTION, FROM_GREY)


class RawFrames:
    """Frames that are already uint8 (T, H, W, C), with one channel or three."""

    def __init__(self, clip: NDArray[np.uint8] | Sequence[NDArray[np.uint8]]) -> None:
        self._clip = clip

    def __len__(self) -> int:
        return len(self._clip)

    def decode(self, arena: Arena, numbers: Sequence[int], on_size: OnSize) -> list[int]:
        height, width = self._clip[numbers[0]].shape[:2]
        on_size(width, height)
        if isinstance(self._clip, np.ndarray) and self._clip.ndim == 4:
            to_rgb = FROM_RGB if self._clip.shape[3] == 3 else FROM_GREY
            return arena.add_frames(self._clip, numbers, to_rgb)
        return [add_array(arena, self._clip[number]) for number in numbers]
