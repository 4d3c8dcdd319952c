"""A small denoiser trains on captioned videos and images of mixed shape and length, in buckets.

    python examples/generator.py videos/metadata.csv

The table has the columns `path` and `caption`, and the paths start at its folder. With no argument
it trains on a few files of its own.
"""

import argparse
import itertools
import tempfile
import zlib
from collections import Counter
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from torch import nn

import gpuload
from gpuload import transforms as T

COLOURS = {"red": (230, 40, 40), "green": (40, 230, 40), "blue": (40, 40, 230)}
SIZES = ((36, 64), (64, 36))
CAPTIONS = 1024


def write_data(folder: Path) -> Path:
    lines = ["path,caption"]
    for (name, colour), size, length in itertools.product(COLOURS.items(), SIZES, (1, 12, 30)):
        path = folder / f"{len(lines)}.{'png' if length == 1 else 'mp4'}"
        frames = np.full((length, *size, 3), colour, np.uint8)
        lines.append(f"{path.name},a {name} wall")
        if length == 1:
            Image.fromarray(frames[0]).save(path)
            continue
        with av.open(str(path), "w") as container:
            stream = container.add_stream("mpeg4", 24, height=size[0], width=size[1])
            for frame in (*map(av.VideoFrame.from_ndarray, frames), None):
                container.mux(stream.encode(frame))
    (folder / "metadata.csv").write_text("\n".join(lines))
    return folder / "metadata.csv"


class Denoiser(nn.Module):
    """It has only convolutions, so it takes any size and length."""

    def __init__(self) -> None:
        super().__init__()
        self.captions = nn.Embedding(CAPTIONS, 8)
        self.first, self.last = nn.Conv3d(3, 8, 3, padding=1), nn.Conv3d(8, 3, 1)

    def forward(self, noisy: torch.Tensor, captions: list[str]) -> torch.Tensor:
        ids = noisy.new_tensor([zlib.crc32(c.encode()) % CAPTIONS for c in captions]).long()
        return self.last(torch.relu(self.first(noisy) + self.captions(ids)[..., None, None, None]))


def main(table: Path, epochs: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    frames = gpuload.Dense(9, fps=12)  # each bucket puts its own length in the place of 9
    clips = gpuload.Clips(table.parent, annotations=table, keep=["caption"], frames=frames)
    buckets = gpuload.bucket_grid(
        24 * 40, ratios=(16 / 9, 9 / 16), frames=(1, 5, 9), pixel_budget=16_000, multiple=8
    )
    options = {"transforms": [T.Normalize(0.5, 0.5)], "device": device, "framework": "torch"}

    torch.manual_seed(0)
    model = Denoiser().to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    shapes: Counter[tuple[int, ...]] = Counter()
    with gpuload.Loader(clips, buckets=buckets, shuffle=True, **options) as loader:
        for epoch in range(epochs):
            losses = []
            for batch in loader:
                clean = batch["rgb"]
                guess = model(clean + torch.randn_like(clean), batch["caption"])
                loss = nn.functional.mse_loss(guess, clean)
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
                losses.append(loss.detach())
                shapes[tuple(clean.shape)] += 1
            print(f"epoch {epoch}: loss {torch.stack(losses).mean():.4f}")
    for shape, count in sorted(shapes.items()):
        print(f"{count} batches of {shape}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a denoiser on clips of mixed shape.")
    parser.add_argument("table", nargs="?", type=Path, help="a CSV with `path` and `caption`")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.table or write_data(Path(scratch)), arguments.epochs)
