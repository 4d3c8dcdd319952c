"""gpuload itself, through its public API."""

from collections.abc import Generator

import gpuload
from bench.ours import endless
from bench.robot_race import CAMERAS, DELTAS, as_batch
from bench.workloads import Batch, Setup


def stream(setup: Setup) -> Generator[Batch, None, None]:
    with gpuload.Loader(
        gpuload.LeRobot(setup.folder, cameras=CAMERAS, delta_timestamps=DELTAS),
        batch_size=setup.batch_size,
        shuffle=True,
        drop_last=True,
        num_workers=setup.workers,
        device="cpu",
        dtype=setup.workload.name,
    ) as loader:
        yield from map(as_batch, endless(loader))
