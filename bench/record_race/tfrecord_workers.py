"""The `tfrecord` package in the workers of PyTorch's DataLoader."""

from collections.abc import Generator, Iterator

from torch.utils.data import IterableDataset, get_worker_info

from bench.record_race._shared import Sample, normalised
from bench.record_race.dataloader import through_workers
from bench.record_race.tfrecord_alone import samples
from bench.record_race.work import Setup
from bench.workloads import Batch


class _Videos(IterableDataset):
    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def __iter__(self) -> Iterator[Sample]:
        worker = get_worker_info()
        return samples(self._setup, (worker.id, worker.num_workers))


def stream(setup: Setup) -> Generator[Batch, None, None]:
    yield from normalised(through_workers(_Videos(setup), setup), setup)
