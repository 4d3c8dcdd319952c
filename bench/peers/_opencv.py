"""Reads a clip with OpenCV."""

from collections.abc import Iterator

import cv2
import numpy as np

from bench.peers._pixels import flow_clip, rgb_clip
from bench.workloads import Job, Workload


def read(job: Job, workload: Workload) -> np.ndarray:
    if workload.kind == "flow":
        return flow_clip((cv2.imread(file, cv2.IMREAD_GRAYSCALE) for file in job.flow_files()), job)
    if workload.kind == "frames":
        return rgb_clip((cv2.imread(file, cv2.IMREAD_COLOR_RGB) for file in job.rgb_files()), job)
    return rgb_clip(_video_frames(job), job, bgr=True)


def _video_frames(job: Job) -> Iterator[np.ndarray]:
    """Seeks once, then passes over unwanted frames without converting them."""
    capture = cv2.VideoCapture(job.path, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    position = job.frames[0]
    capture.set(cv2.CAP_PROP_POS_FRAMES, position)
    image = None
    for frame in job.frames:
        for _ in range(frame + 1 - position):
            capture.grab()
        position = frame + 1
        _, image = capture.retrieve(image)
        yield image
    capture.release()
