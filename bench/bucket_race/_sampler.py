"""DataLoader with a bucket sampler, at its best case: see bench/peers/__init__.py."""

import math
from collections.abc import Callable, Generator, Iterator
from itertools import cycle
from random import Random
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from torchcodec.decoders import VideoDecoder

import bench.peers  # noqa: F401 (for its heap)
from bench.bucket_race import BUCKETS, bucket_of, steps
from bench.dataset import MIXED
from bench.workloads import Batch, Job, Setup

# Fills a uint8 (C, T, H, W) clip. It is given the size that covers the clip, and the crop's corner.
Reader = Callable[[Job, tuple[int, int], tuple[int, int], np.ndarray], None]
Order = tuple[int, list[Job]]


def frames_of(job: Job, **options: Any) -> Iterator[np.ndarray]:
    """Four at a time was the fastest: they are still in the cache when they are resized."""
    decoder = VideoDecoder(
        job.path, dimension_order="NHWC", seek_mode="approximate", num_ffmpeg_threads=1, **options
    )
    for start in job.frames[::4]:
        yield from decoder.get_frames_in_range(
            start, min(start + 4, job.frames[-1] + 1)
        ).data.numpy()


def _cover(bucket: int) -> tuple[tuple[int, int], tuple[int, int]]:
    (width, height, _), (rows, columns) = MIXED[bucket], BUCKETS[bucket].size
    scale = max(rows / height, columns / width)
    size = round(height * scale), round(width * scale)
    return size, (round((size[0] - rows) / 2), round((size[1] - columns) / 2))


def _orders(setup: Setup) -> Iterator[Order]:
    paths, random = setup.paths(), Random(0)
    for step in cycle(steps(setup)):
        bucket = bucket_of(paths[step[0]])
        (width, height, count), ((rows, columns), frames, _) = MIXED[bucket], BUCKETS[bucket]
        size, (top, left) = _cover(bucket)
        down, across = height / size[0], width / size[1]
        box = left * across, top * down, columns * across, rows * down
        starts = [random.randint(0, count - frames) for _ in step]
        chosen = zip(step, starts, strict=True)
        yield (
            bucket,
            [Job(str(paths[i]), tuple(range(s, s + frames)), box, False) for i, s in chosen],
        )


class _Batches(Dataset):
    def __init__(self, read: Reader) -> None:
        self._read = read

    def __getitem__(self, order: Order) -> tuple[list[Job], torch.Tensor]:
        """Straight into shared memory, as the default collate does, but with no copy before."""
        bucket, jobs = order
        shape = len(jobs), 3, BUCKETS[bucket].frames, *BUCKETS[bucket].size
        storage = torch.UntypedStorage._new_shared(math.prod(shape))
        pixels = torch.empty(0, dtype=torch.uint8).set_(storage).view(shape)
        for job, clip in zip(jobs, pixels.numpy(), strict=True):
            self._read(job, *_cover(bucket), clip)
        return jobs, pixels


def stream_with(read: Reader, setup: Setup) -> Generator[Batch, None, None]:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    loader = DataLoader(
        _Batches(read),
        batch_size=None,
        sampler=_orders(setup),
        num_workers=setup.workers,
        multiprocessing_context="fork",
    )
    floats = np.empty(max(3 * b.batch_size * b.frames * math.prod(b.size) for b in BUCKETS), "f4")
    for jobs, pixels in loader:
        levels = pixels.numpy().reshape(-1, pixels.shape[-1])
        target = floats[: levels.size].reshape(levels.shape)
        cv2.addWeighted(levels, 1 / 127.5, levels, 0, -1, target, cv2.CV_32F)
        yield Batch(target.reshape(pixels.shape), jobs)
