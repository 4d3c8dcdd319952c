"""The peers' readers and runners. As in `bench.peers`, each gets its best case."""

from collections.abc import Callable, Iterator
from itertools import islice

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.io import decode_jpeg, read_file
from torchvision.transforms.v2 import functional

import bench.peers  # noqa: F401 (tunes the heap)
from bench.crop_race.work import GREY, OUTPUTS, WORKLOAD, Job, View, as_batch, draw
from bench.workloads import MEAN, STD, Batch, Setup

cv2.setNumThreads(0)
torch.set_num_threads(1)

Reader = Callable[[Job], np.ndarray]  # uint8: each view as (C, T, H, W), end to end

_FRAMES = WORKLOAD.length
_SHAPES = {name: (count, 3, _FRAMES, size, size) for name, (count, size, _) in OUTPUTS.items()}
_ENDS = np.cumsum([np.prod(shape) for shape in _SHAPES.values()])


def _outputs(sample: np.ndarray) -> dict[str, np.ndarray]:
    parts = zip(_SHAPES.items(), np.split(sample, _ENDS[:-1]), strict=True)
    return {name: part.reshape(shape) for (name, shape), part in parts}


def with_opencv(job: Job) -> np.ndarray:
    """A view's frames are one tall picture, so that most steps are one call."""
    frames = [cv2.imread(file, cv2.IMREAD_COLOR_RGB) for file in job.clip.rgb_files()]
    sample = np.empty(_ENDS[-1], np.uint8)
    for name, output in _outputs(sample).items():
        size = output.shape[-1]
        clip = np.empty((_FRAMES, size, size, 3), np.uint8)
        tall = clip.reshape(-1, size, 3)
        for view, planes in zip(job.views[name], output, strict=True):
            left, top, width, height = view.box
            for frame, resized in zip(frames, clip, strict=True):
                cv2.resize(frame[top : top + height, left : left + width], (size, size), resized)
            if view.flipped:
                cv2.flip(tall, 1, tall)
            _jitter(clip, tall, view)
            cv2.split(tall, list(planes.reshape(3, -1, size)))
    return sample


def _jitter(clip: np.ndarray, tall: np.ndarray, view: View) -> None:
    for name, amount in view.jitter:
        if name == "brightness":
            cv2.convertScaleAbs(tall, tall, amount)
        elif name == "contrast":
            for frame in clip:
                shift = (1 - amount) * float(GREY @ cv2.mean(frame)[:3])
                cv2.addWeighted(frame, amount, frame, 0, shift, frame)
        elif name == "saturation":
            cv2.transform(tall, amount * np.eye(3) + (1 - amount) * GREY, tall)
        else:
            hsv = cv2.cvtColor(tall, cv2.COLOR_RGB2HSV_FULL)
            rows = hsv.reshape(len(hsv), -1)  # A whole turn is 256, so the sum wraps as it should.
            rows += np.tile(np.uint8([round(256 * amount) % 256, 0, 0]), hsv.shape[1])
            cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB_FULL, tall)


def with_torchvision(job: Job) -> np.ndarray:
    clip = torch.stack(decode_jpeg([read_file(file) for file in job.clip.rgb_files()]))
    clip = clip.contiguous(memory_format=torch.channels_last)  # for its AVX2 resize
    sample = np.empty(_ENDS[-1], np.uint8)
    for name, output in _outputs(sample).items():
        for view, planes in zip(job.views[name], output, strict=True):
            left, top, width, height = view.box
            size = list(planes.shape[-2:])
            made = functional.resized_crop(clip, top, left, height, width, size, antialias=False)
            made = made.contiguous()
            made = functional.horizontal_flip(made) if view.flipped else made
            for step, amount in view.jitter:
                made = getattr(functional, f"adjust_{step}")(made, amount)
            torch.from_numpy(planes).copy_(made.transpose(0, 1))
    return sample


class _Clips(Dataset):
    def __init__(self, read: Reader) -> None:
        self._read = read

    def __getitem__(self, job: Job) -> tuple[Job, torch.Tensor]:
        return job, torch.from_numpy(self._read(job))


def in_dataloader(read: Reader, setup: Setup) -> Iterator[Batch]:
    loader = DataLoader(
        _Clips(read),
        batch_size=None,
        sampler=draw(setup),
        num_workers=setup.workers,
        prefetch_factor=4,
        in_order=False,
        multiprocessing_context="fork",
    )
    yield from _normalised(((job, sample.numpy()) for job, sample in loader), setup)


def in_spdl(read: Reader, setup: Setup) -> Iterator[Batch]:
    from spdl.pipeline import PipelineBuilder

    pipeline = (
        PipelineBuilder()
        .add_source(draw(setup))
        .pipe(lambda job: (job, read(job)), concurrency=setup.workers)
        .add_sink(2 * setup.workers)
        .build(num_threads=setup.workers, max_failures=0)
    )
    with pipeline.auto_stop():
        yield from _normalised(pipeline.get_iterator(timeout=60), setup)


def _normalised(samples: Iterator[tuple[Job, np.ndarray]], setup: Setup) -> Iterator[Batch]:
    """One last pass, into reused float buffers."""
    pixels = {name: np.empty((setup.batch_size, *s), np.float32) for name, s in _SHAPES.items()}
    gains = [(1 / (255 * std), -mean / std) for mean, std in zip(MEAN, STD, strict=True)]
    while True:
        jobs = []
        for row, (job, sample) in enumerate(islice(samples, setup.batch_size)):
            for name, output in _outputs(sample).items():
                planes = 3 * len(output), -1, output.shape[-1]
                pairs = zip(output.reshape(planes), pixels[name][row].reshape(planes), strict=True)
                for number, (levels, floats) in enumerate(pairs):
                    scale, offset = gains[number % 3]
                    cv2.addWeighted(levels, scale, levels, 0, offset, floats, cv2.CV_32F)
            jobs.append(job)
        yield as_batch(pixels, iter(jobs))
