"""gpuload, which finds each clip's bucket itself."""

from collections.abc import Generator

import gpuload
from bench.bucket_race import BUCKETS, steps
from bench.ours import endless, jobs_of
from bench.workloads import Batch, Setup
from gpuload import transforms as T


def stream(setup: Setup) -> Generator[Batch, None, None]:
    paths, order = list(map(str, setup.paths())), [i for step in steps(setup) for i in step]
    with gpuload.Loader(
        gpuload.Clips(paths, frames=gpuload.Dense(1)),
        buckets=[gpuload.Bucket(*shape) for shape in BUCKETS],
        transforms=[T.Normalize(0.5, 0.5)],
        order=lambda _: order,
        num_workers=setup.workers,
        device="cpu",
        with_params=True,
    ) as loader:
        for batch in endless(loader):
            yield Batch(batch["rgb"], jobs_of(batch, paths))
