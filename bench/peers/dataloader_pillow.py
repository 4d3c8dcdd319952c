"""DataLoader + Pillow, as torchvision's image folders work. This peer does antialias."""

from collections.abc import Generator

import numpy as np
from PIL import Image

from bench.peers import _dataloader
from bench.peers._pixels import planar
from bench.workloads import SIZE, Batch, Job, Setup, UnsupportedError, Workload


def stream(setup: Setup) -> Generator[Batch, None, None]:
    if setup.workload.kind == "video":
        raise UnsupportedError("Pillow does not decode video")
    return _dataloader.stream_with(read, setup)


def read(job: Job, workload: Workload) -> np.ndarray:
    if workload.kind == "flow":
        planes = np.stack([_load(file, job) for file in job.flow_files()])
        return planes.reshape(workload.channels, workload.length, SIZE, SIZE)
    return planar((_load(file, job) for file in job.rgb_files()), workload.length)


def _load(file: str, job: Job) -> np.ndarray:
    left, top, width, height = job.box
    with Image.open(file, formats=["JPEG"]) as whole:
        box = (left, top, left + width, top + height)
        image = whole.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box)
    return np.asarray(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if job.flipped else image)
