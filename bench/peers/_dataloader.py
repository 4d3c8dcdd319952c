"""Runs a reader in the workers of PyTorch's DataLoader."""

from collections.abc import Generator, Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from bench.peers._pixels import Reader, batches
from bench.workloads import Batch, Job, Setup, Workload, draw_jobs


class _Clips(Dataset):
    def __init__(self, read: Reader, workload: Workload) -> None:
        self._read, self._workload = read, workload

    def __getitem__(self, job: Job) -> tuple[Job, torch.Tensor]:
        return job, torch.from_numpy(self._read(job, self._workload))


def stream_with(read: Reader, setup: Setup) -> Generator[Batch, None, None]:
    yield from batches(clips(read, setup), setup)


def clips(read: Reader, setup: Setup, *, pin: bool = False) -> Iterator[tuple[Job, np.ndarray]]:
    """Clips cross one by one, as they are ready: the trainer's float pass does the collating."""
    torch.set_num_threads(1)
    loader = DataLoader(
        _Clips(read, setup.workload),
        batch_size=None,
        sampler=draw_jobs(setup),
        num_workers=setup.workers,
        prefetch_factor=4,
        in_order=False,
        pin_memory=pin,
        multiprocessing_context="fork",
    )
    return ((job, clip.numpy()) for job, clip in loader)
