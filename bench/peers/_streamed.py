"""Decodes the samples of a streaming loader with torchcodec, in the workers of a DataLoader."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset
from torchcodec.decoders import VideoDecoder, decode_jpeg

from bench.peers._pixels import batches, rgb_clip
from bench.workloads import Batch, Job, Setup, draw_jobs

Epoch = Callable[[], Iterable[Mapping[str, Any]]]  # of one worker: `__key__`, and files by suffix


class _Clips(IterableDataset):
    def __init__(self, epoch: Epoch, setup: Setup) -> None:
        self._epoch, self._setup = epoch, setup

    def __iter__(self) -> Iterator[tuple[Job, torch.Tensor]]:
        """The stream chooses the clip, and a job the frames and the crop."""
        paths = {path.stem: str(path) for path in self._setup.paths()}
        jobs = draw_jobs(self._setup)
        while True:
            for sample in self._epoch():
                job = replace(next(jobs), path=paths[sample["__key__"]])
                yield job, torch.from_numpy(rgb_clip(_pictures(sample, job), job))


def _pictures(sample: Mapping[str, Any], job: Job) -> Any:
    if "mp4" not in sample:
        images = (decode_jpeg(sample[os.path.basename(file)]) for file in job.rgb_files())
        return (image.numpy().transpose(1, 2, 0) for image in images)
    decoder = VideoDecoder(
        sample["mp4"], seek_mode="exact", dimension_order="NHWC", num_ffmpeg_threads=1
    )
    return decoder.get_frames_at(list(job.frames)).data.numpy()


def stream_with(epoch: Epoch, setup: Setup) -> Generator[Batch, None, None]:
    torch.set_num_threads(1)
    loader = DataLoader(
        _Clips(epoch, setup),
        batch_size=None,
        num_workers=setup.workers,
        prefetch_factor=4,
        in_order=False,
        multiprocessing_context="fork",
    )
    yield from batches(((job, clip.numpy()) for job, clip in loader), setup)
