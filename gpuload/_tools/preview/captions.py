"""From a batch to what is drawn of it: each view's frames, with its masks, boxes and words."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import printable
from gpuload._plan.colour import Normalize
from gpuload._plan.fields import PixelField, Value
from gpuload._plan.mixing import split_mixing
from gpuload._plan.outputs import Output, Outputs
from gpuload._plan.patches import Patchify
from gpuload._sample.request import ClipRequest, SampleContext
from gpuload._sources.items.converting import entries_of, split_for_collate
from gpuload._sources.source import Source
from gpuload._tools.preview.overlays import beside, painted
from gpuload._tools.preview.pictures import CaptionedClip, flow_colours, levels

_MOST_KEPT_CHARACTERS = 1000
_MOST_NUMBERS = 8
_LEAST_SHARE = 0.005  # of a class in a mixed label

RowFields = dict[str, Any]


def captioned(
    batch: Mapping[str, Any], source: Source, transforms: Any = (), keep: Sequence[str] = ()
) -> list[CaptionedClip]:
    """Captions every view of the valid rows of a float NCTHW batch that was made `with_params`."""
    transforms, mixing = split_mixing(transforms or source._schema().transforms)
    outputs = Outputs(transforms, None)
    outputs.allow_no_pixels()
    found = []
    for place in np.flatnonzero(batch["valid"]).tolist():
        row = {name: rows[place] for name, rows in batch.items() if _has_row(rows, place)}
        names, classes = source._origin(index := int(row["index"]))
        words = [label_text(row["label"], classes, mixed=bool(mixing))] if "label" in row else []
        words.append(": ".join([*names, os.path.basename(source._name(index))]))
        if absent := [name for name in keep if name not in row]:
            raise ValueError(f"--keep names {absent[0]!r}, but the fields are {', '.join(row)}")
        kept = [printable(f"{name}: {_kept_text(row[name])}") for name in keep]
        context = SampleContext(index=index)
        held, _ = split_for_collate(source._item(index, context), keeps_ragged=False)
        entries = entries_of(held, context)
        scenes = [entry for entry in entries if isinstance(entry, ClipRequest) and entry.fields]
        lists = tuple(e.name for e in entries if isinstance(e, Value) and e.role == "clips")
        bound = outputs.bound(tuple(field for scene in scenes for field in scene.fields), lists)
        for request in {scene.fields[0].name: scene for scene in scenes}.values():
            for output in bound.of(request.fields, request.transforms).outputs:
                varies = output.recipe.patches or request.fields[0].listed
                views = _clips(batch, place, output) if varies else _views(row, output, request)
                for notes, fields in views:
                    title = printable(
                        "  |  ".join(notes + words if output.prefix else words + notes)
                    )
                    found.append(CaptionedClip("\n".join([title, *kept]), fields))
    return found


def _has_row(field: Any, place: int) -> bool:
    """Says whether a field has this row, which what a collate function gives need not."""
    return bool(getattr(field, "ndim", isinstance(field, list))) and place < len(field)


def _views(
    row: RowFields, output: Output, request: ClipRequest
) -> Iterator[tuple[list[str], list[NDArray[np.uint8]]]]:
    flips = row[output.prefix + "flipped"]
    for view in np.ndindex(flips.shape):
        drawn = output.fields + output.pairs
        fields = [_colours(row[field.name][view], field, output) for field in drawn]
        for follower in request.followers:
            name = output.named(follower.name)
            values, length = row[name][view], int(row.get(f"{name}_length", 0))
            if follower.role in ("values", "flow"):
                fields.append(beside(follower, values))
            else:
                fields[0] = painted(fields[0], follower, values, length)
        words = [output.prefix[:-1] or "view"] if output.prefix or view else []
        if view:
            words.append(".".join(map(str, view)))
        notes = [" ".join(words)] if words else []
        yield [*notes, "flipped"] if flips[view] else notes, fields


def _clips(
    batch: Mapping[str, Any], place: int, output: Output
) -> Iterator[tuple[list[str], list[NDArray[np.uint8]]]]:
    """Give each view of a row's list of clips, or of its patches."""
    shown = []
    for field in output.fields + output.pairs:
        if patches := output.recipe.patches:
            views = _unpatched(batch, place, field.name, patches)
        else:  # which may have axes of views before C, T, H and W
            clips = batch[field.name][place]
            views = [clip[view] for clip in clips for view in np.ndindex(clip.shape[:-4])]
        shown.append([_colours(view, field, output) for view in views])
    for number, fields in enumerate(zip(*shown, strict=True)):
        yield [f"{output.fields[0].name} {number}"], list(fields)


def _unpatched(
    batch: Mapping[str, Any], place: int, name: str, patches: Patchify
) -> list[NDArray[Any]]:
    """Put a row's patches together again, as clips of (C, T, H, W)."""
    grids, counts = batch[f"{name}_grid"], batch[f"{name}_count"]
    size, frames, merge = patches.size, patches.frames, patches.merge
    clips = []
    for rows, (t, h, w) in zip(np.split(batch[name], grids.prod(1).cumsum()), grids, strict=False):
        blocks = rows.reshape(t, h // merge, w // merge, merge, merge, -1, frames, size, size)
        in_order = blocks.transpose(5, 0, 6, 1, 3, 7, 2, 4, 8)
        clips.append(in_order.reshape(-1, t * frames, h * size, w * size))
    return clips[counts[:place].sum() :][: counts[place]]


def _colours(pixels: NDArray[Any], field: PixelField, output: Output) -> NDArray[np.uint8]:
    """Returns a field in colours, as (T, H, W, 3), with any `Normalize` undone."""
    pixels = pixels.reshape(len(pixels), -1, *pixels.shape[-2:])
    recipe = output.recipe
    for norm in reversed(recipe.flow_norms if field.role == "flow" else recipe.transforms):
        if isinstance(norm, Normalize):
            mean, std = (np.resize(each, (len(pixels), 1, 1, 1)) for each in (norm.mean, norm.std))
            pixels = pixels * std + mean
    if field.role == "flow":
        return flow_colours(*pixels[:2])
    return levels(np.stack([pixels[channel % len(pixels)] for channel in range(3)], axis=-1))


def label_text(label: NDArray[Any], classes: Sequence[str], *, mixed: bool = False) -> str:
    def name(number: int) -> str:
        return classes[number] if 0 <= number < len(classes) else f"class {number}"

    if label.dtype.kind == "i" and not label.ndim:
        return name(int(label))
    if mixed:
        # Smoothing gives every class a little, which names none unless all are in the mix.
        floor = label.min() if len(label) > 2 else 0
        most = np.argsort(-label, kind="stable")[:_MOST_NUMBERS].tolist()
        return " + ".join(
            f"{label[n]:.2f} {name(n)}" for n in most if label[n] - floor >= _LEAST_SHARE
        )
    if label.ndim == 1 and np.isin(label, (0, 1)).all():
        return ", ".join(map(name, np.flatnonzero(label).tolist())) or "no class"
    return ", ".join(f"{value:g}" for value in label.ravel()[:_MOST_NUMBERS])


def _kept_text(value: Any) -> str:
    text = value if isinstance(value, str) else str(getattr(value, "tolist", lambda: value)())
    return " ".join(text[:_MOST_KEPT_CHARACTERS].split())
