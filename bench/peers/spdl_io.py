"""SPDL's threads + its own FFmpeg decoder."""

from functools import partial

import numpy as np
import spdl.io

from bench.peers import _spdl
from bench.peers._pixels import planar, rgb_clip
from bench.workloads import FPS, SIZE, Job, Workload


def read(job: Job, workload: Workload) -> np.ndarray:
    if workload.kind == "flow":
        images = _load_images(job.flow_files(), job, "gray")
        return images.reshape(workload.channels, workload.length, SIZE, SIZE)
    if workload.kind == "frames":
        return planar(_load_images(job.rgb_files(), job, "rgb24"), workload.length)
    return rgb_clip(_load_video(job), job)


def _load_video(job: Job) -> np.ndarray:
    """Selects frames ahead of the colour conversion, which beats `sample_decode_video`."""
    wanted, repeats = np.unique(job.frames, return_inverse=True)
    window = (max(job.frames[0] - 0.25, 0) / FPS, (job.frames[-1] + 0.5) / FPS)
    packets = spdl.io.demux_video(job.path, timestamp=window)
    chosen = "+".join(f"eq(round(t*{FPS}),{frame})" for frame in wanted)
    frames = spdl.io.decode_packets(packets, filter_desc=f"select='{chosen}',format=rgb24")
    images = spdl.io.to_numpy(spdl.io.convert_frames(frames))
    return images if len(wanted) == len(repeats) else images[repeats]


def _load_images(files: list[str], job: Job, pixel_format: str) -> np.ndarray:
    left, top, width, height = job.box
    steps = [f"crop={width}:{height}:{left}:{top}:exact=1", f"scale={SIZE}:{SIZE}:flags=bilinear"]
    filters = ",".join([*steps, *["hflip"] * job.flipped, f"format={pixel_format}"])
    buffer = spdl.io.load_image_batch(files, width=None, height=None, filter_desc=filters)
    return spdl.io.to_numpy(buffer)


stream = partial(_spdl.stream_with, read)
