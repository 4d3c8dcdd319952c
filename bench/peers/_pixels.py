"""The steps after decoding, shared by the CPU peers. OpenCV is the fastest at each of them."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import cv2
import numpy as np

from bench.workloads import FLOW_STACK, MEAN, SIZE, STD, Batch, Job, Setup, Workload

cv2.setNumThreads(0)  # The workers are the parallelism.

Reader = Callable[[Job, Workload], np.ndarray]  # Gives the clip as uint8 (C, T, H, W).


def rgb_clip(images: Iterable[np.ndarray], job: Job, *, bgr: bool = False) -> np.ndarray:
    """Crops, resizes and flips whole (H, W, 3) pictures."""
    return planar((_augment(image, job) for image in images), len(job.frames), bgr=bgr)


def flow_clip(images: Iterable[np.ndarray], job: Job) -> np.ndarray:
    """The same for grey pictures, in the order of `job.flow_files()`."""
    clip = np.empty((2 * FLOW_STACK, len(job.frames), SIZE, SIZE), np.uint8)
    for image, plane in zip(images, clip.reshape(-1, SIZE, SIZE), strict=True):
        _augment(image, job, plane)
    return clip


def planar(images: Iterable[np.ndarray], length: int, *, bgr: bool = False) -> np.ndarray:
    clip = np.empty((3, length, SIZE, SIZE), np.uint8)
    for time, image in enumerate(images):
        cv2.split(image, list(clip[::-1, time] if bgr else clip[:, time]))
    return clip


def gains(job: Job, workload: Workload) -> list[tuple[float, float]]:
    """Per channel, the scale and offset from stored level to output. A flip negates flow x."""
    if workload.kind == "flow":
        signs = (-1 if job.flipped else 1, 1) * FLOW_STACK
        return [(sign / 127.5, -sign) for sign in signs]
    return [(1 / (255 * std), -mean / std) for mean, std in zip(MEAN, STD, strict=True)]


def batches(clips: Iterator[tuple[Job, np.ndarray]], setup: Setup) -> Iterator[Batch]:
    """Normalises uint8 clips into one reused float buffer, in a single pass."""
    pixels = np.empty(setup.shape, np.float32)
    while True:
        jobs = []
        for (job, clip), target in zip(islice(clips, setup.batch_size), pixels, strict=True):
            for channel, (scale, offset) in enumerate(gains(job, setup.workload)):
                levels, floats = clip[channel].reshape(-1, SIZE), target[channel].reshape(-1, SIZE)
                cv2.addWeighted(levels, scale, levels, 0, offset, floats, cv2.CV_32F)
            jobs.append(job)
        yield Batch(pixels, jobs)


def _augment(image: np.ndarray, job: Job, target: np.ndarray | None = None) -> np.ndarray:
    left, top, width, height = job.box
    resized = cv2.resize(image[top : top + height, left : left + width], (SIZE, SIZE), target)
    return cv2.flip(resized, 1, resized) if job.flipped else resized
