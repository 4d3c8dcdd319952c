"""Checks a batch against a full sequential decode and one Pillow resample."""

import os
from dataclasses import replace

import av
import cv2
import numpy as np
from PIL import Image

from bench.workloads import (
    FLOW_STACK,
    FRAME_COUNT,
    MEAN,
    SIZE,
    STD,
    Batch,
    Job,
    Setup,
    Workload,
)
from gpuload._base.recent import Recent

# The mean error that any one clip may have, in levels of 255.
GPULOAD_BOUND = 1.5
PEER_BOUND = 4.0  # They do not antialias, and FFmpeg's fast colour conversion truncates.
LOSSY_BOUND = 4.0  # A re-encoded pack is compared with the files that it was made from.

_CLIPS_CHECKED, _HD_CLIPS_CHECKED = 8, 2
_VIDEOS_KEPT = 3
_BT601 = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]], np.float32)


class WrongOutputError(Exception):
    """A contender delivered something other than what was asked for."""


def check(batch: Batch, setup: Setup, bound: float) -> float:
    """Returns the mean error of the worst clip, in levels of 255."""
    pixels, workload = batch.pixels, setup.workload
    if pixels.shape != setup.shape or pixels.dtype != np.float32 or not pixels.flags.c_contiguous:
        raise WrongOutputError(
            f"got {pixels.dtype} {pixels.shape} with strides {pixels.strides}; "
            f"expected contiguous float32 {setup.shape}"
        )
    errors, jobs = [], list(batch.jobs)
    count = _HD_CLIPS_CHECKED if workload.is_hd else _CLIPS_CHECKED
    for clip, job in zip(pixels[:count], jobs, strict=False):
        _check_sampling(job, workload)
        errors.append(_error(clip, job, workload))
        if not errors[-1] < bound:
            raise WrongOutputError(f"mean error {errors[-1]:.2f} levels, over {bound}, in {job}")
    worst = int(np.argmax(errors))
    _check_alignment(pixels[worst], jobs[worst], workload, errors[worst])
    return errors[worst]


def _check_sampling(job: Job, workload: Workload) -> None:
    steps = set(np.diff(job.frames).tolist())
    if workload.stride is None:
        right = min(steps) >= 0 and job.frames[-1] - job.frames[0] > FRAME_COUNT / 2
    else:
        right = steps == {workload.stride}
    if not right:
        raise WrongOutputError(f"frames {job.frames} are not {workload.summary}")


def _check_alignment(clip: np.ndarray, job: Job, workload: Workload, error: float) -> None:
    """In slow footage a seek that lands one frame off stays within the bound, so look for it."""
    last = FRAME_COUNT - (FLOW_STACK if workload.kind == "flow" else 1)
    for shift in (-1, 1):
        frames = tuple(min(max(frame + shift, 0), last) for frame in job.frames)
        if _error(clip, replace(job, frames=frames), workload) < 0.9 * error:
            raise WrongOutputError(f"the frames are off by {shift:+d} in {job}")


def _error(clip: np.ndarray, job: Job, workload: Workload) -> float:
    if workload.kind == "flow":
        levels = (clip + 1) * 127.5
    else:
        mean, std = (np.float32(values).reshape(3, 1, 1, 1) for values in (MEAN, STD))
        levels = (clip * std + mean) * 255
    return float(np.abs(levels - _expected(job, workload)).mean())


def _expected(job: Job, workload: Workload) -> np.ndarray:
    """The clip as uint8 (C, T, H, W)."""
    if workload.kind == "video":
        planes = _decode(job.path)
        images = [to_rgb(planes[frame]) for frame in job.frames]
    else:
        files = job.flow_files() if workload.kind == "flow" else job.rgb_files()
        images = [Image.open(file) for file in files]
    left, top, width, height = job.box
    box = (left, top, *map(min, (left + width, top + height), workload.size))
    clip = np.stack(
        [image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box) for image in images]
    )
    if workload.kind == "flow":
        clip = clip.reshape(workload.channels, workload.length, SIZE, SIZE)
        if job.flipped:
            clip[0::2] = 255 - clip[0::2]
    else:
        clip = clip.transpose(3, 0, 1, 2)
    return clip[..., ::-1] if job.flipped else clip


_decoded: Recent[list[np.ndarray]] = Recent(_VIDEOS_KEPT)  # by inode, since most clips are links


def _decode(path: str) -> list[np.ndarray]:
    if (frames := _decoded.get(inode := os.stat(path).st_ino)) is None:
        with av.open(path) as container:
            frames = [frame.to_ndarray() for frame in container.decode(video=0)]
        _decoded.put(inode, frames, 1)
    return frames


def to_rgb(planes: np.ndarray) -> Image.Image:
    """Limited-range BT.601 4:2:0 with chroma sited left, converted in floating point."""
    height, width = len(planes) * 2 // 3, planes.shape[1]
    luma = (planes[:height].astype(np.float32) - 16) * (255 / 219)
    chroma = (planes[height:].astype(np.float32) - 128) * (255 / 224)
    siting = np.array([[2, 0, 0], [0, 2, 0.5]])
    blue, red = (
        cv2.warpAffine(plane, siting, (width, height), borderMode=cv2.BORDER_REPLICATE)
        for plane in chroma.reshape(2, height // 2, width // 2)
    )
    rgb = cv2.transform(cv2.merge([luma, blue, red]), _BT601)
    return Image.fromarray(np.rint(rgb).clip(0, 255).astype(np.uint8))
