"""gpuload itself, through its public API."""

from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any

import gpuload
from bench import ours
from bench.crop_race.work import JITTER, OUTPUTS, Clip, Job, View, as_batch
from bench.workloads import MEAN, STD, Batch, Setup
from gpuload import transforms as T


def transforms() -> dict[str, T.Views]:
    rest = [T.RandomHorizontalFlip(), T.ColorJitter(**JITTER), T.Normalize(MEAN, STD)]
    return {
        name: T.Views(count, [T.RandomResizedCrop(size, scale), *rest])
        for name, (count, size, scale) in OUTPUTS.items()
    }


def stream(setup: Setup) -> Generator[Batch, None, None]:
    clips = ours.make_clips(setup)
    with gpuload.Loader(
        clips,
        transforms=transforms(),
        batch_size=setup.batch_size,
        order=partial(ours.long_order, len(clips)),
        num_workers=setup.workers,
        device="cpu",
        with_params=True,
    ) as loader:
        for batch in ours.endless(loader):
            yield as_batch({name: batch[name] for name in OUTPUTS}, _jobs(batch, clips.paths))


def _jobs(batch: dict[str, Any], paths: Sequence[str]) -> Iterator[Job]:
    for row, index in enumerate(batch["index"].tolist()):
        clip = Clip(paths[index], tuple(batch["frames"][row].tolist()), (0, 0, 0, 0), False)
        views = {
            name: list(map(View, batch[f"{name}_box"][row].tolist(), batch[f"{name}_flipped"][row]))
            for name in OUTPUTS
        }
        yield Job(clip, views)
