"""A small model learns to match videos with their captions, from WebDataset shards on S3.

    python examples/video_text.py 's3://my-bucket/shapes/{000..003}.tar'

Each sample is a `key.mp4` with its caption in `key.txt`. The usual `AWS_*` variables give the keys,
and the endpoint if it is not Amazon's. With no argument it trains on local shards of its own, which
`--write FOLDER` keeps, so that you can copy them to a bucket.
"""

import argparse
import io
import itertools
import tarfile
import tempfile
import zlib
from pathlib import Path

import av
import numpy as np
import torch
from torch import nn

import gpuload
from gpuload import transforms as T

COLOURS = {"red": (230, 40, 40), "green": (40, 230, 40), "blue": (40, 40, 230)}
SIDES = {"small": 8, "large": 18}
WORDS, WIDTH = 4096, 32


def drifting_square(colour: str, size: str, rng: np.random.Generator) -> bytes:
    side, file = SIDES[size], io.BytesIO()
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", 25, width=48, height=48)
        for top, left in np.linspace(*rng.integers(4, 44 - side, (2, 2)), 8, dtype=int):
            frame = np.zeros((48, 48, 3), np.uint8)
            frame[top : top + side, left : left + side] = COLOURS[colour]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return file.getvalue()


def write_shards(folder: str) -> str:
    Path(folder).mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for shard in range(4):
        with tarfile.open(f"{folder}/{shard:03}.tar", "x") as tar:
            for key, (colour, size, _) in enumerate(itertools.product(COLOURS, SIDES, range(2))):
                caption = f"a {size} {colour} square drifts".encode()
                for suffix, data in (("mp4", drifting_square(colour, size, rng)), ("txt", caption)):
                    member = tarfile.TarInfo(f"{shard}{key:03}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
    return folder


class VideoText(nn.Module):
    """As CLIP: a video and its caption get vectors that point the same way."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.EmbeddingBag(WORDS, WIDTH)
        self.video = nn.Sequential(
            nn.Conv3d(3, 16, (1, 3, 3), stride=(1, 2, 2)),
            nn.ReLU(),
            nn.AdaptiveAvgPool3d(1),
            nn.Flatten(),
            nn.BatchNorm1d(16),
            nn.Linear(16, WIDTH),
        )

    def forward(self, rgb: torch.Tensor, captions: list[str]) -> torch.Tensor:
        """How well each video suits each caption."""
        words = [[zlib.crc32(word.encode()) % WORDS for word in c.split()] for c in captions]
        texts = [self.words(rgb.new_tensor([each or [0]], dtype=torch.long)) for each in words]
        unit = nn.functional.normalize
        return 20 * unit(self.video(rgb)) @ unit(torch.cat(texts)).T


def main(shards: str, epochs: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    clips = gpuload.Clips(shards, keep=["txt"], frames=gpuload.Segments(2))
    transforms = [T.Resize((32, 32)), T.RandomHorizontalFlip(), T.Normalize(0.45, 0.225)]
    options = {"batch_size": 24, "drop_last": True, "device": device, "framework": "torch"}

    torch.manual_seed(0)
    model = VideoText().to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    with gpuload.Loader(clips, transforms=transforms, shuffle=True, **options) as loader:
        for epoch in range(epochs):
            matched = []
            for batch in loader:
                captions = sorted(set(batch["txt"]))  # batch["txt"] is a list of strings
                own = torch.tensor([captions.index(text) for text in batch["txt"]], device=device)
                scores = model(batch["rgb"], captions)
                optimiser.zero_grad()
                nn.functional.cross_entropy(scores, own).backward()
                optimiser.step()
                matched.append(scores.argmax(1) == own)
            print(f"epoch {epoch}: {torch.cat(matched).float().mean():.1%} found their caption")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a video-text model on WebDataset shards.")
    parser.add_argument("shards", nargs="?", help="a folder or a pattern, local or a URL")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--write", metavar="FOLDER", help="only write shards of drifting squares")
    arguments = parser.parse_args()
    if arguments.write:
        write_shards(arguments.write)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(arguments.shards or write_shards(scratch), arguments.epochs)
