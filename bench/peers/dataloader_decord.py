"""DataLoader + decord, with one batched call per clip."""

from collections.abc import Generator

import decord
import numpy as np

from bench.peers import _dataloader
from bench.peers._pixels import rgb_clip
from bench.workloads import Batch, Job, Setup, UnsupportedError, Workload


def stream(setup: Setup) -> Generator[Batch, None, None]:
    if setup.workload.kind != "video":
        raise UnsupportedError("decord reads only video files")
    return _dataloader.stream_with(read, setup)


def read(job: Job, _: Workload) -> np.ndarray:
    reader = decord.VideoReader(job.path, num_threads=1)
    return rgb_clip(reader.get_batch(list(job.frames)).asnumpy(), job)
