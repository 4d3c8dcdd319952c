"""What bench.robots asks of every contender."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bench.workloads import FRAME_COUNT, Batch, Workload

# Each is named for the type of its pixels.
WORKLOADS = [
    Workload(name, "random timesteps of two 640x480 AV1 cameras", "video", "robot", 1, 1)
    for name in ("float32", "uint8")
]
CAMERAS = ("observation.images.top", "observation.images.wrist")
WIDTH, HEIGHT = 640, 480
EPISODES = 6  # of FRAME_COUNT timesteps, in one file for each camera
TIMESTEPS = EPISODES * FRAME_COUNT
CHUNK = 16  # actions in a sample
DELTAS = {"action": [step / 30 for step in range(CHUNK)]}


def video_of(root: Path, camera: str) -> Path:
    return root / "videos" / camera / "chunk-000" / "file-000.mp4"


def as_batch(fields: Mapping[str, Any]) -> Batch:
    """Its jobs are each timestep's index, actions and pictures."""

    def jobs() -> Iterator[tuple[np.ndarray, ...]]:
        index = "dataset_index" if "dataset_index" in fields else "index"
        yield from zip(*(np.array(fields[n]) for n in (index, "action", *CAMERAS)), strict=True)

    return Batch(np.asarray(fields[CAMERAS[0]]), jobs())
