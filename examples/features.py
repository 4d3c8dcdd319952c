"""A feature for every window of each video, saved with the time at which the window starts.

    python examples/features.py videos features

The n-th video found gives `features/n.npz`, which holds its `path`, `features` and `seconds`.
"""

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

import gpuload
from gpuload import transforms as T


def windows(clips: gpuload.Clips, model: nn.Module) -> Iterator[tuple[int, float, np.ndarray]]:
    """The clip, the start and the feature of each, in order."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"batch_size": 8, "device": device, "framework": "torch", "with_params": True}
    model = model.to(device).eval()
    with gpuload.Loader(clips, transforms=[T.Resize(64), T.CenterCrop(64)], **options) as loader:
        for batch in loader:
            with torch.no_grad():
                features = model(batch["rgb"]).cpu().numpy()
            starts = batch["times"][:, 0].tolist()
            yield from zip(batch["clip"].tolist(), starts, features, strict=True)


def main(videos: Path, output: Path) -> None:
    clips = gpuload.Clips(videos, frames=gpuload.Windows(8, stride=2, hop=4))
    model = nn.Sequential(nn.AdaptiveAvgPool3d((1, 2, 2)), nn.Flatten())  # Put yours here.
    output.mkdir(parents=True, exist_ok=True)
    for clip, rows in itertools.groupby(windows(clips, model), key=lambda row: row[0]):
        _, seconds, features = zip(*rows, strict=True)
        np.savez(output / f"{clip}.npz", path=clips.paths[clip], features=features, seconds=seconds)
    print(f"{len(clips)} windows of {len(clips.paths)} videos")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Save a feature for every window of each video.")
    parser.add_argument("videos", type=Path)
    parser.add_argument("output", type=Path)
    main(**vars(parser.parse_args()))
