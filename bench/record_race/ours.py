"""gpuload itself, through its public API."""

from collections.abc import Generator, Iterator
from typing import Any

import gpuload
from bench.record_race.work import IMAGES, VIDEO_SHAPE, Job, Setup
from bench.workloads import Batch
from gpuload import transforms as T


def stream(setup: Setup) -> Generator[Batch, None, None]:
    workload = setup.workload
    if workload == IMAGES:
        field, crop = "image", T.RandomResizedCrop(workload.shape[-1])
        records = gpuload.Records(setup.lmdb, names=[field, "label"], pixels=field)
    else:
        field, crop = "video", T.RandomCrop(workload.shape[-1])
        records = gpuload.Records(setup.shard("*"), pixels=field, shape=VIDEO_SHAPE)
    with gpuload.Loader(
        records,
        transforms=[crop, T.RandomHorizontalFlip(), T.Normalize(workload.mean, workload.std)],
        batch_size=workload.batch_size,
        shuffle=True,
        num_workers=setup.workers,
        device="cpu",
        with_params=True,
    ) as loader:
        while True:
            for batch in loader:
                yield Batch(batch[field], _jobs(batch))


def _jobs(batch: dict[str, Any]) -> Iterator[Job]:
    columns = (batch[name].tolist() for name in ("label", "box", "flipped"))
    for label, box, flipped in zip(*columns, strict=True):
        yield Job(label, *box, flipped)
