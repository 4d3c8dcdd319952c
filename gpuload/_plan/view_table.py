"""View plans to the kernel's view records, and the shape and strides of a pixel field."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuload._base import dtypes
from gpuload._plan import records
from gpuload._plan.fields import PixelField
from gpuload._plan.recipe import Recipe
from gpuload._plan.tiles import tile_for
from gpuload._plan.view_plan import Affine, Fill, Hue, Step, ViewPlan

_NO_MOTION = (127.5, 127.5, 127.5)


class Axes(NamedTuple):
    """A pixel field within its batch. V is the view axis; strides are in elements."""

    sample_shape: tuple[int, ...]
    batch_axis: int
    strides: dict[str, int]


def arrange(layout: str, sizes: tuple[int, ...], absent: str) -> Axes:
    """`sizes` is in the order NVCTHW. Letters in `absent` have size 1 and get no axis."""
    size = dict(zip("NVCTHW", sizes, strict=True))
    order = layout.replace("N", "NV")
    strides = {axis: math.prod(size[a] for a in order[i + 1 :]) for i, axis in enumerate(order)}
    kept = [axis for axis in order if axis not in absent]
    return Axes(tuple(size[axis] for axis in kept if axis != "N"), kept.index("N"), strides)


def region(views: Sequence[ViewPlan]) -> tuple[float, float, float, float]:
    """The fractions of the frame that the views read, with the filter's reach past each box.

    A filter whose centre lies outside the frame is moved to the edge, and reads inwards. The CUDA
    kernel moves all the taps of a filter inside the frame, so an edge keeps a whole filter's width.
    """
    width, height = views[0].frame_size
    left, top, right, bottom = float(width), float(height), 0.0, 0.0
    for view in views:
        across, down = view.width / view.out_width, view.height / view.out_height
        left = min(left, view.left - across / 2, width - 2 * across)
        top = min(top, view.top - down / 2, height - 2 * down)
        right = max(right, view.left + view.width + across / 2, 2 * across)
        bottom = max(bottom, view.top + view.height + down / 2, 2 * down)
    return left / width, top / height, right / width, bottom / height


def _step_record(step: Step, view: ViewPlan) -> tuple[Any, ...]:
    nowhere = (0, 0, 0, 0)
    if isinstance(step, Affine):
        return records.AFFINE, step.clamp, step.matrix.ravel(), step.mean_weight, 0, nowhere
    if isinstance(step, Hue):
        return records.HUE, False, 0, step.turn, 0, nowhere
    kind = records.FILL_INSIDE if step.inside else records.FILL_OUTSIDE
    return kind, False, step.colour * 4, step.noise, step.seed, view.to_output(step.rectangle)


class ViewTable:
    """The view records of one sample."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._records: list[bytes] = []
        self.needs_mean = False
        self.tiles: set[int] = set()

    def tobytes(self) -> bytes:
        return b"".join(self._records)

    def add(self, field: PixelField, view: ViewPlan, axes: Axes) -> list[int]:
        """Returns the record for each part of a frame."""
        if field.role == "flow":
            return self._add_flow(view, axes, field.channels)
        parts = field.parts
        return [self._add_colour(view, axes, field.channels // parts)] * parts

    def _add_colour(self, view: ViewPlan, axes: Axes, channels: int) -> int:
        steps = view.steps
        unit = 1.0 if self._recipe.dtype == "uint8" else 1 / view.unit
        # A last step that only scales and shifts is free: the kernels do that as they store.
        if steps and isinstance(steps[-1], Affine) and (scaling := steps[-1].scaling):
            scale, bias = scaling
            if unit != 1:
                scale, bias = [unit * value for value in scale], [unit * value for value in bias]
            return self._add(view, axes, channels, steps[:-1], scale, bias)
        return self._add(view, axes, channels, steps, [unit] * 3, [0.0] * 3)

    def _add_flow(self, view: ViewPlan, axes: Axes, channels: int) -> list[int]:
        norms = self._recipe.flow_norms
        padding = [
            Fill(step.rectangle, inside=False, colour=_NO_MOTION)
            for step in view.steps
            if isinstance(step, Fill) and not step.inside
        ]
        distinct = []
        for channel in range(max((len(norm.mean) for norm in norms), default=1)):
            scale, bias = (1.0, 0.0) if self._recipe.dtype == "uint8" else (1 / 127.5, -1.0)
            for norm in norms:
                mean, std = (values[channel % len(values)] for values in (norm.mean, norm.std))
                scale, bias = scale / std, (bias - mean) / std
            distinct.append(self._add(view, axes, 1, padding, [scale] * 3, [bias] * 3))
        return distinct * (channels // len(distinct))

    def _add(
        self,
        view: ViewPlan,
        axes: Axes,
        channels: int,
        steps: Sequence[Step],
        scale: list[float],
        bias: list[float],
    ) -> int:
        mean_step = -1
        for i, step in enumerate(steps):
            if isinstance(step, Affine) and step.mean_weight:
                mean_step, self.needs_mean = i, True
        self.tiles.add(tile := tile_for(view))
        record = records.VIEW_START.pack(
            *(axes.strides["C"], axes.strides["H"], axes.strides["W"]),
            *(view.left, view.top, view.width, view.height),
            *view.frame_size,
            *(view.out_width, view.out_height, view.flip, channels),
            *(dtypes.PIXEL_DTYPES.index(self._recipe.dtype), len(steps), mean_step, tile),
            *scale,
            *bias,
        )
        if steps:
            record += np.array([_step_record(step, view) for step in steps], records.STEP).tobytes()
        self._records.append(record.ljust(records.VIEW.itemsize, b"\0"))
        return len(self._records) - 1
