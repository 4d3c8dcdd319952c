"""`gpuload preview`: what the model will see."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from gpuload._cli import options, pictures, streaming
from gpuload._cli.expressions import parse_transforms
from gpuload._cli.terminal import counted, say
from gpuload._client.loader import Loader
from gpuload._plan.colour import Normalize
from gpuload._plan.view_plan import Transform
from gpuload._sources.clips import Clips


@options.takes_clips
def run(
    clips: Clips,
    *,
    out: Annotated[
        Path, typer.Option(help="A contact sheet (.png, .jpg) or an animation (.gif).")
    ] = Path("gpuload-preview.png"),
    transforms: options.Transforms = options.TRAINING_TRANSFORMS,
    count: Annotated[int, typer.Option(min=1, max=256, help="Clips to draw.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the clips and the augmentation.")] = 0,
) -> None:
    """Draw augmented clips with their labels, and flow in the colour wheel."""
    pictures.check_destination(out)
    listed = parse_transforms(transforms)
    # One clip to a batch, so that their sizes may differ.
    with streaming.open_loader(
        clips, transforms=listed, shuffle=True, seed=seed, device="cpu", with_params=True
    ) as loader:
        batches = list(itertools.islice(_readable(loader), count))
    strips = [s for batch in batches for s in pictures.strips(_undone(batch, listed), clips)]
    pictures.save(strips, out)
    say(f"drew {counted(count, 'clip')} in {out}")


def _readable(loader: Loader) -> Iterator[dict[str, NDArray[Any]]]:
    batches = streaming.endless(loader)
    while True:
        yield streaming.first_readable(loader, batches)


def _undone(
    batch: dict[str, NDArray[Any]], transforms: Sequence[Transform]
) -> dict[str, NDArray[Any]]:
    """Without `Normalize`, whose values are not colours."""
    for norm in reversed(transforms):
        if isinstance(norm, Normalize):
            shape = batch[norm.field].shape[-4], 1, 1, 1
            mean, std = np.resize(norm.mean, shape), np.resize(norm.std, shape)
            batch[norm.field] = batch[norm.field] * std + mean
    return batch
