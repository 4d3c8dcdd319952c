"""What the peers share. As in `bench.peers`, each gets its best case.

That is OpenCV without antialiasing, uint8 until one last pass into a reused float buffer, and a
heap that keeps its pages.
"""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np

import bench.peers  # noqa: F401 (tunes the heap)
from bench.record_race.work import (
    IMAGES,
    VIDEO_SHAPE,
    Job,
    Setup,
    draw_image_job,
    draw_video_job,
)
from bench.workloads import Batch

cv2.setNumThreads(0)

Sample = tuple[np.ndarray, np.ndarray]  # uint8 with the channels first, and the job as numbers


def image_sample(record: list) -> Sample:
    image = cv2.imdecode(record[0], cv2.IMREAD_COLOR)
    job = draw_image_job(record[1], image.shape[1], image.shape[0])
    crop = image[job.top : job.top + job.height, job.left : job.left + job.width]
    resized = cv2.resize(crop, IMAGES.shape[1:])
    planes = np.empty(IMAGES.shape, np.uint8)
    cv2.split(cv2.flip(resized, 1, resized) if job.flipped else resized, list(planes[::-1]))
    return planes, np.array(job)


def video_sample(features: dict) -> Sample:
    job = draw_video_job(int(features["label"][0]))
    video = np.frombuffer(features["video"], np.uint8).reshape(VIDEO_SHAPE[:3])
    crop = video[None, :, job.top : job.top + job.height, job.left : job.left + job.width].copy()
    if job.flipped:
        rows = crop.reshape(-1, job.width)
        cv2.flip(rows, 1, rows)
    return crop, np.array(job)


def normalised(samples: Iterable[Sample], setup: Setup) -> Iterator[Batch]:
    workload = setup.workload
    pixels = np.empty((workload.batch_size, *workload.shape), np.float32)
    gains = [(1 / (255 * s), -m / s) for m, s in zip(workload.mean, workload.std, strict=True)]
    jobs: list[np.ndarray] = []
    for sample, job in samples:
        for levels, floats, (scale, offset) in zip(sample, pixels[len(jobs)], gains, strict=True):
            levels, floats = (each.reshape(-1, each.shape[-1]) for each in (levels, floats))
            cv2.addWeighted(levels, scale, levels, 0, offset, floats, cv2.CV_32F)
        jobs.append(job)
        if len(jobs) == workload.batch_size:
            yield Batch(pixels, (Job(*numbers.tolist()) for numbers in jobs))
            jobs = []
