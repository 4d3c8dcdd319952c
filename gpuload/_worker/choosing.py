"""The pictures that a sample's views read. However many read one, it is decoded once."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData, placed
from gpuload._decode.decoder import Decoder, RawFrames, Selection
from gpuload._decode.whole import whole_frames
from gpuload._native import Arena
from gpuload._plan.fields import PixelField
from gpuload._plan.frame_plan import FramePlan
from gpuload._plan.view_plan import ViewPlan
from gpuload._plan.view_table import region
from gpuload._worker.handover import Handover

Function = Callable[..., Any]


class Chosen:
    """Pictures of one size: `wanted` as the batch shows them, and decoded without repeats."""

    def __init__(
        self, decoder: Decoder, wanted: list[int], handover: Handover | None, where: str
    ) -> None:
        self._wanted, self._where = wanted, where
        self._distinct = distinct = sorted(set(wanted))
        selection = handover.select(decoder, distinct) if handover else decoder.select(distinct)
        self.selection: Selection = decoder.shown(selection)
        self.views: list[list[ViewPlan]] = []  # that read it, draw by draw
        self.pictures: list[int] = []  # in the arena, for each of `wanted`

    def region(self) -> tuple[float, float, float, float]:
        if len(self.views) == 1:
            return region(self.views[0])
        left, top, right, bottom = zip(*map(region, self.views), strict=True)
        return min(left), min(top), max(right), max(bottom)

    def decode(self, arena: Arena) -> None:
        arena.focus(*self.region())
        try:
            self.pictures = self.selection.decode(arena)
        except (BadData, OSError) as error:
            raise placed(self._where, error) from None
        if self._wanted != self._distinct:
            picture_of = dict(zip(self._distinct, self.pictures, strict=True))
            self.pictures = [picture_of[number] for number in self._wanted]


class FieldPictures:
    """One field of a scene. With `functions`, some output has a `Lambda`.

    What a function returns sets the geometry, so those frames cannot wait for the plan. Every
    output then reads them, to spare a second decode.
    """

    def __init__(
        self,
        field: PixelField,
        decoder: Decoder,
        frames: FramePlan,
        functions: bool,
        handover: Handover | None,
        where: str,
    ) -> None:
        self.chosen: list[Chosen] = []
        self.source_size: tuple[int, int] | None = None  # if a `Lambda` may run
        self._where = where
        self._whole: NDArray[np.uint8] | None = None
        self._unchanged: Chosen | None = None
        numbers = frames.pictures[field.role]
        if functions and field.role == "rgb":
            self._whole = whole_frames(decoder, numbers[..., 0], field.channels)
            self.source_size = self._whole.shape[-2], self._whole.shape[-3]
        else:
            self._unchanged = Chosen(decoder, numbers.ravel().tolist(), handover, where)
            self.chosen.append(self._unchanged)

    def through(self, functions: Sequence[Function], rng: np.random.Generator) -> Chosen:
        """The pictures for one draw."""
        if functions and self._whole is not None:
            # A function may write to its clip, which the next draw needs as it was.
            return self._held(_through(functions, self._whole.copy(), rng))
        if self._unchanged is None:
            assert self._whole is not None
            self._unchanged = self._held([frame for clip in self._whole for frame in clip])
        return self._unchanged

    def _held(self, frames: list[NDArray[np.uint8]]) -> Chosen:
        self.chosen.append(Chosen(RawFrames(frames), list(range(len(frames))), None, self._where))
        return self.chosen[-1]


def _through(
    functions: Sequence[Function], clips: NDArray[np.uint8], rng: np.random.Generator
) -> list[NDArray[np.uint8]]:
    """The frames of all the clips, after `Lambda`."""
    changed = []
    for clip in clips:
        length, channels = len(clip), clip.shape[-1]
        for function in functions:
            clip = np.asarray(function(clip, rng))
            if clip.dtype != np.uint8 or clip.ndim != 4 or clip.shape[::3] != (length, channels):
                raise BadData(
                    f"the function in Lambda must return uint8 of shape ({length}, H, W, "
                    f"{channels}), not {clip.dtype} of shape {clip.shape}"
                )
        changed.append(clip)
    if len({clip.shape for clip in changed}) > 1:
        raise BadData("the function in Lambda must give all clips of a sample the same size")
    return [frame for clip in changed for frame in clip]
