"""Whole frames as uint8 arrays, for code that wants pixels and not a plan."""

import numpy as np
from numpy.typing import NDArray

from gpuload import _native
from gpuload._decode.decoder import Frames
from gpuload._plan import records, view_table
from gpuload._plan.recipe import Recipe
from gpuload._plan.view_plan import ViewPlan

_STORED_LEVELS = Recipe((), {}, dtype="uint8", layout="NTHWC")
_arena = _native.Arena()


def whole_frames(frames: Frames, numbers: NDArray[np.int64], channels: int) -> NDArray[np.uint8]:
    """Shape (*numbers.shape, H, W, channels), at the size of the earliest frame."""
    _arena.clear()
    distinct, places = np.unique(numbers, return_inverse=True)
    sizes = []
    pictures = frames.decode(_arena, distinct.tolist(), lambda *size: sizes.append(size))
    width, height = sizes[0]

    axes = view_table.arrange(
        _STORED_LEVELS.layout, (1, 1, channels, numbers.size, height, width), "V"
    )
    table = view_table.ViewTable(_STORED_LEVELS, (width, height))
    jobs = np.zeros(numbers.size, records.JOB)
    jobs["view"] = table.add_colour(ViewPlan.whole(width, height), axes, channels)
    jobs["picture"] = np.array(pictures)[places.ravel()]
    jobs["out"] = np.arange(numbers.size) * axes.strides["T"]
    _arena.seal(table.tobytes(), jobs.tobytes())

    pixels = np.empty((*numbers.shape, height, width, channels), np.uint8)
    _native.render(_arena.data(), pixels.reshape(-1))
    return pixels
