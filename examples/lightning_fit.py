"""Lightning takes the loaders as they are, and keeps the training one's state in its checkpoints.

    gpuload demo --write-data shapes
    python examples/lightning_fit.py shapes run

To go on from a checkpoint, add `--resume run/checkpoints/NAME.ckpt`.
"""

import argparse

import lightning
import torch
from torch import nn

import gpuload
from gpuload import transforms as T


class Direction(lightning.LightningModule):
    """A linear classifier on the clip's mean flow."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(2, classes))

    def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.layers(batch["flow"]), batch["label"])

    def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
        correct = (self.layers(batch["flow"]).argmax(1) == batch["label"])[batch["valid"]]
        self.log("accuracy", correct.float().mean(), batch_size=len(correct), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.1)


def main(data: str, folder: str, epochs: int, resume: str | None) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    found = gpuload.Clips(data)

    def loader(paths: list[str], labels: list[int], crop: object, shuffle: bool) -> gpuload.Loader:
        frames = gpuload.Segments(2)
        return gpuload.Loader(
            gpuload.Clips(paths, labels=labels, modalities=("flow",), frames=frames, flow_stack=1),
            transforms=[crop, T.Normalize(0, 0.02, field="flow")],
            batch_size=6,
            shuffle=shuffle,
            device=device,
            framework="torch",
        )

    torch.manual_seed(0)
    paths, labels = list(found.paths), found.labels.tolist()
    trainer = lightning.Trainer(
        accelerator=device, devices=1, max_epochs=epochs, default_root_dir=folder, logger=False
    )
    # Lightning never closes a loader.
    with (
        loader(paths[::2], labels[::2], T.RandomResizedCrop(16, (0.7, 1)), shuffle=True) as train,
        loader(paths[1::2], labels[1::2], T.Resize((16, 16)), shuffle=False) as validation,
    ):
        trainer.fit(Direction(len(found.classes)), train, validation, ckpt_path=resume)
        (metrics,) = trainer.validate(trainer.lightning_module, validation, verbose=False)
    print(f"held-out accuracy: {metrics['accuracy']:.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train with Lightning on moving shapes.")
    parser.add_argument("data", help="the folder that `gpuload demo --write-data` made")
    parser.add_argument("folder", help="for the checkpoints")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--resume", help="a checkpoint to go on from")
    main(**vars(parser.parse_args()))
