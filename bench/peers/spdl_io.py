"""SPDL's threads + its own FFmpeg decoder, which crops and scales before it converts colour."""

from functools import partial

import numpy as np
import spdl.io

from bench.peers import _spdl
from bench.peers._pixels import planar
from bench.workloads import FLOW_STACK, SIZE, Job, Workload


def read(job: Job, workload: Workload) -> np.ndarray:
    if workload.kind == "flow":
        images = _load_images(job.flow_files(), _filters(job, "gray"))
        return images.reshape(2 * FLOW_STACK, workload.length, SIZE, SIZE)
    if workload.kind == "frames":
        return planar(_load_images(job.rgb_files(), _filters(job, "rgb24")), workload.length)
    packets = spdl.io.demux_video(job.path)
    frames = spdl.io.sample_decode_video(
        packets, list(job.frames), filter_desc=_filters(job, "rgb24")
    )
    return planar(spdl.io.to_numpy(spdl.io.convert_frames(frames)), workload.length)


def _load_images(files: list[str], filters: str) -> np.ndarray:
    buffer = spdl.io.load_image_batch(files, width=None, height=None, filter_desc=filters)
    return spdl.io.to_numpy(buffer)


def _filters(job: Job, pixel_format: str) -> str:
    left, top, width, height = job.box
    steps = [f"crop={width}:{height}:{left}:{top}:exact=1", f"scale={SIZE}:{SIZE}:flags=bilinear"]
    return ",".join([*steps, *["hflip"] * job.flipped, f"format={pixel_format}"])


stream = partial(_spdl.stream_with, read)
