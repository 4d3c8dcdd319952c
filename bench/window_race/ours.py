"""gpuload itself, through its public API."""

from collections.abc import Generator

import gpuload
from bench.ours import endless, jobs_of
from bench.workloads import HEIGHT, MEAN, SIZE, STD, Batch, Setup
from gpuload import transforms as T


def stream(setup: Setup) -> Generator[Batch, None, None]:
    paths = list(map(str, setup.paths()))
    with gpuload.Loader(
        gpuload.Clips(paths, frames=gpuload.Windows(setup.workload.length)),
        transforms=[T.CenterCrop(HEIGHT), T.Resize(SIZE), T.Normalize(MEAN, STD)],
        batch_size=setup.batch_size,
        drop_last=True,
        num_workers=setup.workers,
        device="cpu",
        with_params=True,
    ) as loader:
        for batch in endless(loader):
            yield Batch(batch["rgb"], jobs_of(batch | {"index": batch["clip"]}, paths))
