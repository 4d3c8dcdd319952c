"""PyTorch's DataLoader over the `lmdb` package."""

import pickle
from collections.abc import Generator, Iterator
from functools import cached_property
from itertools import chain, repeat

import lmdb
import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler

from bench.record_race._shared import Sample, image_sample, normalised
from bench.record_race.work import IMAGES, Setup
from bench.workloads import Batch

_ENDLESS = 1 << 40


class _Images(Dataset):
    def __init__(self, path: str) -> None:
        self._path = path

    def __len__(self) -> int:
        return IMAGES.count

    @cached_property
    def _transaction(self) -> lmdb.Transaction:
        options = {"subdir": False, "readonly": True, "lock": False, "readahead": False}
        return lmdb.open(self._path, **options).begin(buffers=True)

    def __getitem__(self, index: int) -> Sample:
        return image_sample(pickle.loads(self._transaction.get(b"%08d" % index)))


def stream(setup: Setup) -> Generator[Batch, None, None]:
    images = _Images(setup.lmdb)
    samples = through_workers(images, setup, sampler=RandomSampler(images, num_samples=_ENDLESS))
    yield from normalised(samples, setup)


def through_workers(dataset: Dataset, setup: Setup, **options: object) -> Iterator[Sample]:
    torch.set_num_threads(1)
    loader = DataLoader(
        dataset,
        batch_size=setup.workload.batch_size,
        num_workers=setup.workers,
        persistent_workers=True,
        in_order=False,
        multiprocessing_context="fork",
        **options,
    )
    for pixels, jobs in chain.from_iterable(repeat(loader)):
        yield from zip(pixels.numpy(), jobs.numpy(), strict=True)
