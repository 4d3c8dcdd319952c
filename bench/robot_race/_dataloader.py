"""A data set of timesteps in PyTorch's DataLoader, in a random order that has no end."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler

import bench.peers  # noqa: F401 (for its heap)
from bench.workloads import Setup


def batches_of(timesteps: Any, setup: Setup, **options: Any) -> Iterator[Any]:
    torch.set_num_threads(1)
    loader = DataLoader(
        timesteps,
        batch_size=setup.batch_size,
        sampler=RandomSampler(timesteps, num_samples=1 << 30),
        num_workers=setup.workers,
        in_order=False,
        multiprocessing_context="fork",
        **options,
    )
    return iter(loader)
