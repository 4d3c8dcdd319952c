"""torchcodec gives whole frames, and OpenCV resizes each without antialiasing while it is warm."""

from functools import partial

import cv2
import numpy as np
from torchcodec.decoders import VideoDecoder

from bench.bucket_race._sampler import stream_with
from bench.workloads import Job


def read(job: Job, size: tuple[int, int], corner: tuple[int, int], clip: np.ndarray) -> None:
    decoder = VideoDecoder(job.path, dimension_order="NHWC", num_ffmpeg_threads=1)
    (top, left), (height, width) = corner, clip.shape[2:]
    for time, number in enumerate(job.frames):
        resized = cv2.resize(decoder[number].numpy(), size[::-1])
        cv2.split(resized[top : top + height, left : left + width], list(clip[:, time]))


stream = partial(stream_with, read)
