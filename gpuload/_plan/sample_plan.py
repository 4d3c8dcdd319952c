"""All that is decided about a sample before a pixel of it is decoded: pure functions of values."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._plan import view_table
from gpuload._plan.fields import PixelField, Value
from gpuload._plan.frame_plan import FramePlan
from gpuload._plan.layout import BatchShape, Field, Layout, encode_fields, layout_of
from gpuload._plan.recipe import Recipe
from gpuload._plan.view_plan import ViewPlan

_ADDED_BY_THE_LOADER = ("index", "valid")


class ClipPlan(NamedTuple):
    """Fields that show one scene, and so share their frames and their views."""

    fields: Sequence[PixelField]
    frames: FramePlan
    views: list[ViewPlan]  # clip by clip
    still: bool = False  # no time axis

    def axes(self, field: PixelField, layout: str, rows: int) -> view_table.Axes:
        views, time = self.views, self.frames.shown.shape[1]
        sizes = rows, len(views), field.channels, time, views[0].out_height, views[0].out_width
        return view_table.arrange(layout, sizes, "V" * (len(views) == 1) + "T" * self.still)


class SamplePlan(NamedTuple):
    """`layout` is that of a batch of such samples, and `fields` is the same, encoded."""

    clips: Sequence[ClipPlan]
    values: dict[str, NDArray[Any]]
    fields: bytes
    layout: Layout


def for_each_view(rows: NDArray[Any], views: int = 1) -> NDArray[Any]:
    """Each row `views` times. A sample of one view has no axis for it."""
    return rows[0] if len(rows) * views == 1 else rows.repeat(views, axis=0)


def plan_sample(
    clips: Sequence[ClipPlan], given: Sequence[Value], recipe: Recipe, batch: BatchShape
) -> SamplePlan:
    fields, values = [], {}
    for clip in clips:
        for field in clip.fields:
            shape, batch_axis, _ = clip.axes(field, recipe.layout, batch.rows)
            fields.append(Field(field.name, "pixels", recipe.dtype, shape, batch_axis))
    pixel_names = [field.name for field in fields]
    for value in [*_params(clips, recipe.views), *given] if recipe.with_params else given:
        name, array, role = value
        if name in values or name in pixel_names:
            ours = name in _ADDED_BY_THE_LOADER
            hint = "; the loader adds it, so give yours another name" * ours
            raise BadData(f"the field {name!r} comes twice{hint}")
        swaps = recipe.swap_labels if role == "label" else None
        values[name] = _swapped(array, swaps, clips) if swaps else array
        fields.append(value.field())
    fields.sort(key=lambda field: (field.kind != "pixels", field.name))
    encoded = encode_fields(tuple(fields))
    return SamplePlan(clips, values, encoded, layout_of(encoded, batch.rows))


def _params(clips: Sequence[ClipPlan], views: int) -> Iterator[Value]:
    several = sum(bool(clip.fields) for clip in clips) > 1
    for clip in clips:
        prefix = f"{clip.fields[0].name}_" if several and clip.fields else ""
        yield Value(f"{prefix}frames", for_each_view(clip.frames.shown, views), "small")
        if clip.fields:
            boxes = np.array([(v.left, v.top, v.width, v.height) for v in clip.views], np.float32)
            flips = np.array([view.flip for view in clip.views])
            yield Value(f"{prefix}box", for_each_view(boxes), "small")
            yield Value(f"{prefix}flipped", np.asarray(for_each_view(flips)), "small")


def _swapped(label: NDArray[Any], swaps: dict[int, int], clips: Sequence[ClipPlan]) -> NDArray[Any]:
    flips = {view.flip for clip in clips for view in clip.views}
    if len(flips) > 1:
        raise BadData("swap_labels needs all views of a sample flipped alike; use one view")
    if True not in flips:
        return label
    if label.ndim:
        return label[[swaps.get(i, i) for i in range(len(label))]]
    return np.asarray(swaps.get(label.item(), label), label.dtype)
