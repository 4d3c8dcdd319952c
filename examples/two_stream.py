"""A two-stream network learns which way things move: down, left, right or up.

    gpuload demo --write-data shapes
    python examples/two_stream.py shapes

Each stream sees one moment at a time, so only the sign of the flow tells left from right. A flip
swaps those two labels, and the loader negates flow x to match.
"""

import argparse

import numpy as np
import torch
from torch import nn

import gpuload
from gpuload import transforms as T


def stream(channels: int, classes: int) -> nn.Module:
    """Scores each moment of (N, C, T, H, W) on its own, then averages them as TSN does."""
    return nn.Sequential(
        nn.Conv3d(channels, 16, (1, 3, 3), stride=(1, 2, 2)),
        nn.ReLU(),
        nn.Conv3d(16, 16, (1, 3, 3), stride=(1, 2, 2)),
        nn.ReLU(),
        nn.AdaptiveAvgPool3d(1),
        nn.Flatten(),
        nn.Linear(16, classes),
    )


class TwoStream(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.rgb, self.flow = stream(3, classes), stream(2, classes)

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.rgb(batch["rgb"]) + self.flow(batch["flow"])


@torch.no_grad()
def accuracy(model: nn.Module, loader: gpuload.Loader) -> float:
    correct = [(model(batch).argmax(1) == batch["label"])[batch["valid"]] for batch in loader]
    return torch.cat(correct).float().mean().item()


def main(data: str, epochs: int) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    clips = gpuload.Clips(
        data, modalities=("rgb", "flow"), frames=gpuload.Segments(3), flow_stack=1
    )
    held_out = np.arange(0, len(clips), 4)
    trained_on = np.setdiff1d(np.arange(len(clips)), held_out)
    mirrored = clips.classes.index("left"), clips.classes.index("right")
    transforms = [
        T.RandomResizedCrop(32, scale=(0.7, 1)),
        T.RandomHorizontalFlip(swap_labels=[mirrored]),
        T.Normalize(0.45, 0.225),
        T.Normalize(0, 0.1, field="flow"),
    ]
    options = {"transforms": transforms, "batch_size": 6, "device": device, "framework": "torch"}

    def shuffled(epoch: int) -> np.ndarray:
        return np.random.default_rng(epoch).permutation(trained_on)

    torch.manual_seed(0)
    model = TwoStream(len(clips.classes)).to(device)
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    with gpuload.Loader(clips, order=shuffled, **options) as loader:
        for epoch in range(epochs):
            for batch in loader:
                loss = nn.functional.cross_entropy(model(batch), batch["label"])
                optimiser.zero_grad()
                loss.backward()
                optimiser.step()
            print(f"epoch {epoch}: loss {loss.item():.4f}")

    # Each repeat of a clip draws its own frames, crop and flip.
    with gpuload.Loader(clips, order=lambda _: held_out.repeat(8), **options) as loader:
        print(f"held-out accuracy: {accuracy(model, loader):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a two-stream network on moving shapes.")
    parser.add_argument("data", help="the folder that `gpuload demo --write-data` made")
    parser.add_argument("--epochs", type=int, default=8)
    main(**vars(parser.parse_args()))
