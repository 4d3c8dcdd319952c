"""torchcodec resizes as it decodes, with its own transform."""

from functools import partial

import cv2
import numpy as np
from torchcodec.transforms import Resize

from bench.bucket_race._sampler import frames_of, stream_with
from bench.workloads import Job


def read(job: Job, size: tuple[int, int], corner: tuple[int, int], clip: np.ndarray) -> None:
    (top, left), (height, width) = corner, clip.shape[2:]
    for time, resized in enumerate(frames_of(job, transforms=[Resize(size)])):
        cv2.split(resized[top : top + height, left : left + width], list(clip[:, time]))


stream = partial(stream_with, read)
