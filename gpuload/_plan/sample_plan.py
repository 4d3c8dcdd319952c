"""All that is decided about a sample before a pixel of it is decoded: pure functions of values."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._plan.fields import PixelField, Value
from gpuload._plan.frame_plan import FramePlan
from gpuload._plan.layout import BatchShape, Field, Kind, Layout, encode_fields, layout_of
from gpuload._plan.recipe import Recipe
from gpuload._plan.view_plan import ViewPlan
from gpuload._plan.view_table import Axes, arrange

_LOADERS_OWN = ("index", "valid")


class ClipPlan(Struct, frozen=True):
    """Fields that show one scene, and so share their frames and their views."""

    fields: Sequence[PixelField]
    frames: FramePlan
    views: list[ViewPlan]  # clip by clip
    still: bool = False  # no time axis
    source_size: tuple[int, int] | None = None  # width and height before any `Lambda`


class SamplePlan(Struct, frozen=True):
    """`layout` is that of a batch of such samples, and `fields` is the same, encoded."""

    clips: Sequence[ClipPlan]
    values: dict[str, NDArray[Any]]
    fields: bytes
    layout: Layout
    axes: dict[str, Axes]  # of each pixel field


def for_each_view(rows: NDArray[Any], views: int = 1) -> NDArray[Any]:
    """Each row `views` times. A sample of one view has no axis for it."""
    return rows[0] if len(rows) * views == 1 else rows.repeat(views, axis=0)


def plan_sample(
    clips: Sequence[ClipPlan], given: list[Value], recipe: Recipe, batch: BatchShape
) -> SamplePlan:
    values = _params(clips, recipe.views, given) + given if recipe.with_params else given
    pixels = [
        (
            field,
            len(clip.views),
            None if clip.still else clip.frames.shown.shape[1],
            clip.views[0].out_height,
            clip.views[0].out_width,
        )
        for clip in clips
        for field in clip.fields
    ]
    forms = [(value.name, value.role, value.array.dtype, value.array.shape) for value in values]
    layout = _lay_out(tuple(pixels), tuple(forms), recipe.dtype, recipe.layout, batch.rows)
    arrays = {value.name: value.array for value in values}
    for value in given if recipe.swap_labels else ():
        if value.role == "label":
            arrays[value.name] = _swapped(value.array, recipe.swap_labels, clips)
    return SamplePlan(clips, arrays, *layout)


@lru_cache(maxsize=64)  # most samples of a data set have the same form
def _lay_out(
    pixels: tuple[Any, ...], values: tuple[Any, ...], dtype: str, order: str, rows: int
) -> tuple[bytes, Layout, dict[str, Axes]]:
    axes = {}
    for (name, _, channels), views, time, height, width in pixels:
        absent = "V" * (views == 1) + "T" * (time is None)
        axes[name] = arrange(order, (rows, views, channels, time or 1, height, width), absent)
    fields = [Field(name, "pixels", dtype, *each[:2]) for name, each in axes.items()]
    for name, role, numpy_dtype, shape in values:
        if any(field.name == name for field in fields):
            hint = "; the loader adds it, so give yours another name" * (name in _LOADERS_OWN)
            raise BadData(f"the field {name!r} comes twice{hint}")
        kind: Kind = "array" if role in ("array", "batch") else "small"
        kind, element = ("text", "text") if numpy_dtype.hasobject else (kind, numpy_dtype.name)
        fields.append(Field(name, kind, element, shape, None if role == "batch" else 0))
    fields.sort(key=lambda field: (field.kind != "pixels", field.name))
    encoded = encode_fields(tuple(fields))
    return encoded, layout_of(encoded, rows), axes


def _params(clips: Sequence[ClipPlan], views: int, given: Sequence[Value]) -> list[Value]:
    values, several = [], len(clips) > 1 and sum(bool(clip.fields) for clip in clips) > 1
    for clip in clips:
        prefix = f"{clip.fields[0].name}_" if several and clip.fields else ""
        values.append(Value(prefix + "frames", for_each_view(clip.frames.shown, views), "small"))
        for name, rows in (("times", clip.frames.times()), ("padded", clip.frames.padded())):
            if all(value.name != prefix + name for value in given):
                values.append(Value(prefix + name, for_each_view(rows, views), "small"))
        boxes: Any = [view.box(clip.source_size or view.frame_size) for view in clip.views]
        flips: Any = [view.flip for view in clip.views]
        if len(clip.views) == 1:
            boxes, flips = boxes[0], flips[0]
        if clip.views:
            values.append(Value(prefix + "box", np.array(boxes, np.float32), "small"))
            values.append(Value(prefix + "flipped", np.array(flips), "small"))
    return values


def _swapped(label: NDArray[Any], swaps: dict[int, int], clips: Sequence[ClipPlan]) -> NDArray[Any]:
    flips = {view.flip for clip in clips for view in clip.views}
    if len(flips) > 1:
        raise BadData("swap_labels needs all views of a sample flipped alike; use one view")
    if True not in flips:
        return label
    if label.ndim:
        return label[[swaps.get(i, i) for i in range(len(label))]]
    return np.asarray(swaps.get(label.item(), label), label.dtype)
