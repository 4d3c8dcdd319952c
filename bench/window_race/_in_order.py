"""DataLoader workers that each read whole videos from start to end, with one decoder for each."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchcodec.decoders import VideoDecoder

import bench.peers  # noqa: F401 (for its heap)
from bench.window_race import BOX
from bench.workloads import FRAME_COUNT, Job, Setup

Reader = Callable[[VideoDecoder, Job], torch.Tensor]


class _Windows(IterableDataset):
    def __init__(self, read: Reader, setup: Setup, options: dict[str, Any]) -> None:
        self._read, self._setup, self._options = read, setup, options

    def __iter__(self) -> Iterator[tuple[Job, torch.Tensor]]:
        setup, length = self._setup, self._setup.workload.length
        for path in cycle(setup.paths()[get_worker_info().id :: setup.workers]):
            decoder = VideoDecoder(path, num_ffmpeg_threads=1, **self._options)
            for start in range(0, FRAME_COUNT, length):
                frames = tuple(min(n, FRAME_COUNT - 1) for n in range(start, start + length))
                job = Job(str(path), frames, BOX, False)
                yield job, self._read(decoder, job)


def windows(read: Reader, setup: Setup, **options: Any) -> Iterator[tuple[Job, torch.Tensor]]:
    """They cross one by one and in any order, which spares a copy and all waiting."""
    torch.set_num_threads(1)
    return iter(
        DataLoader(
            _Windows(read, setup, options),
            batch_size=None,
            num_workers=setup.workers,
            prefetch_factor=4,
            in_order=False,
            multiprocessing_context="fork",
        )
    )
