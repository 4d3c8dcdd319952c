"""`gpuload preview`: what the model will see."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from gpuload._cli import options, pictures, streaming
from gpuload._cli.expressions import parse_keep, parse_transforms
from gpuload._cli.terminal import counted, say
from gpuload._plan.colour import Normalize
from gpuload._plan.view_plan import Transform


@options.with_clip_options
def run(
    path: options.SourcePath,
    *,
    out: Annotated[
        Path, typer.Option(help="A contact sheet (.png, .jpg) or an animation (.gif).")
    ] = Path("gpuload-preview.png"),
    transforms: options.Transforms = options.TRAINING_TRANSFORMS,
    count: Annotated[int, typer.Option(min=1, max=256, help="Clips to draw.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the clips and the augmentation.")] = 0,
    **clip_options: Any,
) -> None:
    """Draw augmented clips with their labels and kept fields, and flow in the colour wheel."""
    clips = options.open_clips(path, **clip_options)
    pictures.check_destination(out)
    listed = parse_transforms(transforms)
    # One clip to a batch, so that their sizes may differ.
    with streaming.open_loader(
        clips, transforms=listed, shuffle=True, seed=seed, device="cpu", with_params=True
    ) as loader:
        stream = streaming.endless(loader)
        batches = [streaming.first_readable(loader, stream) for _ in range(count)]
    keep = parse_keep(clip_options.get("keep"))
    drawn = [c for b in batches for c in pictures.captioned(_unnormalized(b, listed), clips, keep)]
    pictures.save(drawn, out)
    say(f"drew {counted(count, 'clip')} in {out}")


def _unnormalized(
    batch: dict[str, NDArray[Any]], transforms: Sequence[Transform]
) -> dict[str, NDArray[Any]]:
    """What `Normalize` gives are not colours."""
    for norm in reversed(transforms):
        if isinstance(norm, Normalize):
            shape = batch[norm.field].shape[-4], 1, 1, 1
            mean, std = np.resize(norm.mean, shape), np.resize(norm.std, shape)
            batch[norm.field] = batch[norm.field] * std + mean
    return batch
