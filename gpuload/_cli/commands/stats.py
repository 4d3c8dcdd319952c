"""`gpuload stats`: the numbers for `Normalize`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gpuload._cli import options, streaming
from gpuload._cli.expressions import parse_transforms
from gpuload._cli.terminal import counted, print_json, progress_bar, say
from gpuload._plan.colour import Normalize
from gpuload._sources.clips import Clips

# What each stored level stands for. Flow's channels are pooled into x and y.
_VALUES = {"rgb": np.arange(256) / 255, "flow": np.arange(256) / 127.5 - 1}
_CHANNELS = {"rgb": 3, "flow": 2}


@options.takes_clips
def run(
    clips: Clips,
    *,
    transforms: options.Transforms = "",
    num_workers: options.Workers = None,
    as_json: options.AsJson = False,
) -> None:
    """Give each channel's mean and standard deviation, over the chosen frames of every clip."""
    listed = [t for t in parse_transforms(transforms) if not isinstance(t, Normalize)]
    # Counts of levels are exact, however large the data set.
    histograms = {name: np.zeros((_CHANNELS[name], 256), np.int64) for name in clips._modalities}
    used = 0
    with (
        streaming.open_loader(
            clips,
            transforms=listed,
            device="cpu",
            framework="numpy",
            dtype="uint8",
            layout="CNTHW",
            num_workers=num_workers,
        ) as loader,
        progress_bar("Reading", len(clips)) as advance,
    ):
        for batch in loader:
            if batch["valid"][0]:
                used += 1
                for name, counts in histograms.items():
                    _count_levels(batch[name], counts)
            advance(1)
    if not used:
        raise streaming.nothing_readable()

    moments = {name: _moments(counts, _VALUES[name]) for name, counts in histograms.items()}
    if as_json:
        print_json({"clips": used, "skipped": len(clips) - used, **moments})
        return
    skipped = f"; {len(clips) - used:,} could not be read" if used < len(clips) else ""
    say(f"# over {counted(used, 'clip')}{skipped}")
    for name, pair in moments.items():
        mean, std = (", ".join(f"{value:.4f}" for value in values) for values in pair.values())
        field = "" if name == "rgb" else f', field="{name}"'
        say(f"T.Normalize(mean=[{mean}], std=[{std}]{field})")


def _count_levels(channels: NDArray[np.uint8], counts: NDArray[np.int64]) -> None:
    for number, channel in enumerate(channels):
        # Pillow counts bytes where they lie; np.bincount would first widen them all.
        rows = Image.fromarray(channel.reshape(-1, channel.shape[-1]))
        counts[number % len(counts)] += rows.histogram()


def _moments(counts: NDArray[np.int64], values: NDArray[Any]) -> dict[str, list[float]]:
    total = counts.sum(axis=1)
    mean = counts @ values / total
    squares = (counts * (values - mean[:, None]) ** 2).sum(axis=1)
    return {"mean": mean.tolist(), "std": np.sqrt(squares / np.maximum(total - 1, 1)).tolist()}
