"""LeRobotDataset in a DataLoader, as LeRobot's training script has it."""

import os
from collections.abc import Generator
from types import SimpleNamespace

import av

from bench.robot_race import DELTAS, as_batch
from bench.robot_race._dataloader import batches_of
from bench.workloads import Batch, Setup

os.environ["HF_HUB_OFFLINE"] = "1"
# Its writer's annotations name a module of an older PyAV. It decodes with torchcodec.
vars(av).setdefault("option", SimpleNamespace(Option=object))

from lerobot.datasets.lerobot_dataset import LeRobotDataset  # noqa: E402


def stream(setup: Setup) -> Generator[Batch, None, None]:
    timesteps = LeRobotDataset(
        "local/bench",
        setup.folder,
        delta_timestamps=DELTAS,
        video_backend="torchcodec",
        return_uint8=setup.workload.name == "uint8",
    )
    yield from map(as_batch, batches_of(timesteps, setup))
