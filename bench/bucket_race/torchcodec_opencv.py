"""torchcodec gives whole frames, and OpenCV resizes each without antialiasing while it is warm."""

from functools import partial

import cv2
import numpy as np

from bench.bucket_race._sampler import frames_of, stream_with
from bench.workloads import Job


def read(job: Job, size: tuple[int, int], corner: tuple[int, int], clip: np.ndarray) -> None:
    (top, left), (height, width) = corner, clip.shape[2:]
    resized = np.empty((*size, 3), np.uint8)
    for time, frame in enumerate(frames_of(job)):
        cv2.resize(frame, size[::-1], resized)
        cv2.split(resized[top : top + height, left : left + width], list(clip[:, time]))


stream = partial(stream_with, read)
