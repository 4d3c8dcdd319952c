"""torchcodec's frames, resized by OpenCV without antialiasing: see bench/peers/__init__.py."""

from collections.abc import Generator

import torch
from torchcodec.decoders import VideoDecoder

from bench.peers._pixels import batches, rgb_clip
from bench.window_race._in_order import windows
from bench.workloads import Batch, Job, Setup


def _read(decoder: VideoDecoder, job: Job) -> torch.Tensor:
    return torch.from_numpy(rgb_clip(decoder.get_frames_at(list(job.frames)).data.numpy(), job))


def stream(setup: Setup) -> Generator[Batch, None, None]:
    clips = windows(_read, setup, dimension_order="NHWC")
    yield from batches(((job, clip.numpy()) for job, clip in clips), setup)
