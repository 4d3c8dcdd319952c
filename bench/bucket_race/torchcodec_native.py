"""torchcodec resizes as it decodes, with its own transform."""

from functools import partial

import cv2
import numpy as np
from torchcodec.decoders import VideoDecoder
from torchcodec.transforms import Resize

from bench.bucket_race._sampler import stream_with
from bench.workloads import Job


def read(job: Job, size: tuple[int, int], corner: tuple[int, int], clip: np.ndarray) -> None:
    decoder = VideoDecoder(
        job.path, dimension_order="NHWC", num_ffmpeg_threads=1, transforms=[Resize(size)]
    )
    (top, left), (height, width) = corner, clip.shape[2:]
    for time, number in enumerate(job.frames):
        resized = decoder[number].numpy()
        cv2.split(resized[top : top + height, left : left + width], list(clip[:, time]))


stream = partial(stream_with, read)
