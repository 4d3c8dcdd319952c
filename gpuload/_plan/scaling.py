"""A view again, for another picture of the same scene and an output of another size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from gpuload._base.errors import BadData
from gpuload._plan import maps, records
from gpuload._plan.fields import PixelField
from gpuload._plan.geometry import MAX_OUTPUT_SIDE
from gpuload._plan.passes import Pass
from gpuload._plan.recipe import Recipe
from gpuload._plan.sample_plan import ClipPlan
from gpuload._plan.steps import ColourStep, Fill
from gpuload._plan.view_plan import Move, ViewPlan

Size = tuple[int, int]  # width and height
_NEARLY_ALIKE = 0.03  # of an aspect ratio, which rounded sides change a little


def check_shape(name: str, size: Size, frame: Size, stored: Size, *, strictly: bool) -> None:
    """Refuse another aspect ratio than the picture's, or `strictly` more than rounding explains."""
    for width, height in frame, stored:
        rounding = sum(1 / max(min(sides), 1) for sides in zip(size, (width, height), strict=True))
        slack = min(rounding, _NEARLY_ALIKE) if strictly else _NEARLY_ALIKE
        if abs(size[0] * height / max(size[1] * width, 1) - 1) <= slack:
            return
    raise BadData(
        f"{name!r} is for a picture of {size[0]}x{size[1]}, but its picture is {stored[0]}x"
        f"{stored[1]}; give it that shape, with height and width last"
    )


def scaled_size(size: Size, scale: float) -> Size:
    width, height = max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
    if max(width, height) > MAX_OUTPUT_SIDE:
        raise BadData(
            f"scale={scale:g} would make a picture of {width}x{height}, but a side may have at "
            f"most {MAX_OUTPUT_SIDE} pixels; lower it, or put a crop first"
        )
    return width, height


def paired_clip(
    clip: ClipPlan, field: PixelField, size: Size, stored: Size, first: ViewPlan | None
) -> ClipPlan:
    """Plan a picture that is like that of `clip`. `first` is its `own_view`.

    It is shown at `size`, which differs from `stored` if its pixels are not square.
    """
    if clip.output.recipe.has_lambda:
        raise BadData(
            f"{field.name!r} is like= another picture, and cannot follow what a Lambda does to "
            "that; use a transform, or do it in the data set"
        )
    frame = clip.views[0].frame_size
    try:
        check_shape(field.name, size, frame, clip.stored_size or frame, strictly=True)
    except BadData:  # The picture that it is like may keep its stored pixels.
        check_shape(field.name, stored, frame, clip.stored_size or frame, strictly=True)
    views = [_scaled(view, first.size if first else size, field.scale) for view in clip.views]
    views = [view.after(first) for view in views] if first else views
    return structs.replace(clip, output=clip.output._replace(fields=(field,)), views=views)


def own_view(
    field: PixelField, transforms: Sequence[Any], size: Size, rng: np.random.Generator
) -> ViewPlan | None:
    """Draw the steps that a paired picture has for itself, which must leave it in its place."""
    if not transforms:
        return None
    try:
        recipe = Recipe(transforms, [field])
    except ValueError as error:
        raise BadData(error) from None
    view, *others = recipe.draw(*size, rng)
    moved = not np.allclose(maps.chain(*(m.matrix for m in view.moves)), zoom(size, view.size))
    if moved or others or recipe.has_lambda or recipe.patches or view.unit == 1:
        raise BadData(
            "its own transforms may resize, blur and recolour it, and no more; give any others to "
            "the picture that it is like"
        )
    return view


def _scaled(view: ViewPlan, frame: Size, scale: float) -> ViewPlan:
    """Give the same view of a frame of this size, with every picture `scale` times as large."""
    passes: list[Pass] = []
    before, read = view.frame_size, frame
    for each in view.passes:
        size = scaled_size(each.size, scale)
        resample = each.view and _scaled(each.view, read, scale)
        matrix = each.matrix
        if each.kind == records.WARP:
            matrix = maps.chain(zoom(size, each.size), matrix, zoom(before, read))
            if not each.sampling.turns_flow:  # A resize is shifted by a share of its own pixel.
                matrix = matrix[0], 0, each.matrix[2], 0, matrix[4], each.matrix[5]
        passes.append(each._replace(size=size, view=resample, matrix=matrix))
        before, read = each.size, size
    across, _, _, _, down, _ = zoom(before, read)
    box = view.left * across, view.top * down, view.width * across, view.height * down
    size, moves = scaled_size(view.size, scale), (move.matrix for move in view.moves)
    whole = maps.chain(zoom(frame, view.frame_size), *moves, zoom(view.size, size))
    return ViewPlan(
        frame,
        *box,
        *size,
        moves=(Move(whole, size),),
        flip=view.flip,
        length=view.length,
        steps=[_scaled_step(step, across, down) for step in view.steps],
        unit=view.unit,
        upside_down=view.upside_down,
        cubic=view.cubic,
        passes=tuple(passes),
        made_size=read if passes else None,
    )


def zoom(start: Size, end: Size) -> maps.Map:
    """Give the map that stretches a picture of one size to another."""
    return end[0] / start[0], 0, 0, 0, end[1] / start[1], 0


def _scaled_step(step: ColourStep, across: float, down: float) -> ColourStep:
    if not isinstance(step, Fill):
        return step
    left, top, right, bottom = step.rectangle
    return replace(step, rectangle=(left * across, top * down, right * across, bottom * down))
