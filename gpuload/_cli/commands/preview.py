"""`gpuload preview`: what the model will see."""

from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuload._cli import options
from gpuload._cli.expressions import parse_keep, parse_transforms
from gpuload._cli.terminal import counted, say
from gpuload._cli.user_code import names_a_function, result_of
from gpuload._client.loader import Loader
from gpuload._order.blended import is_proportioned
from gpuload._plan.mixing import split_mixing
from gpuload._sources.clips import Clips
from gpuload._sources.samples import as_source
from gpuload._sources.source import Source
from gpuload._tools import destinations, streaming
from gpuload._tools.preview import captions, pictures


@options.with_clip_options()
def run(
    path: Annotated[
        str,
        typer.Argument(help="Clips, as a path or a URL; or FILE.py:FUNCTION, for any data set."),
    ],
    *,
    out: Annotated[
        Path, typer.Option(help="A contact sheet (.png, .jpg) or an animation (.gif).")
    ] = Path("gpuload-preview.png"),
    transforms: options.Transforms = options.TRAINING_TRANSFORMS,
    count: Annotated[int, typer.Option(min=1, max=256, help="Clips to draw.")] = 6,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the clips and the augmentation.")] = 0,
    **clip_options: Any,
) -> None:
    """Draw augmented clips: every view, with its label, masks, boxes, flow and kept fields."""
    source = _open(str(path), clip_options)
    out = pictures.checked_destination(out)
    roots = [clip_options.get(name) for name in ("flow_root", "mask_root")]
    destinations.refuse_inputs(out, chain(roots, getattr(source, "paths", ())))
    listed = parse_transforms(transforms)
    # One clip to a batch, so that their sizes may differ, unless they are to be mixed.
    rows = max(count, 2) if split_mixing(listed)[1] else 1
    is_in_turn = rows == 1 or is_proportioned(source._ordering(shuffle=True))
    order = None if is_in_turn else streaming.repeating_order(len(source), rows, seed)
    with streaming.open_loader(
        source,
        transforms=listed,
        batch_size=rows,
        shuffle=order is None,
        order=order,
        seed=seed,
        device="cpu",
        with_params=True,
    ) as loader:
        stream = streaming.endless(loader)
        batches = [streaming.first_readable(loader, stream) for _ in range(0, count, rows)]
    keep = parse_keep(clip_options.get("keep"))
    pictures.save([c for b in batches for c in captions.captioned(b, source, listed, keep)], out)
    say(f"drew {counted(len(batches) * rows, 'clip')} in {out}")


def _open(path: str, clip_options: dict[str, Any]) -> Source:
    if not names_a_function(path):
        return Clips(path, **options.loading_arguments(clip_options))
    unused = {name: value for name, value in clip_options.items() if name != "keep"}
    options.refuse_clip_options(unused, "is for a path of clips")
    made = result_of(path)
    if isinstance(made, Loader) or not hasattr(made, "__len__"):
        raise ValueError(
            f"{path} must return a data set, such as gpuload.Samples(...), not {made!r:.60}"
        )
    source = as_source(made)
    if source._schema().pixels == ():
        raise ValueError(f"{path} gives no pictures; name their field, as in Samples(pixels=...)")
    return source
