"""torchcodec's frames through torchvision, as its manual shows, with uint8 until the batch."""

from collections.abc import Generator
from itertools import islice

import torch
from torchcodec.decoders import VideoDecoder
from torchvision.transforms.v2 import functional as F

from bench.window_race._in_order import windows
from bench.workloads import HEIGHT, MEAN, SIZE, STD, Batch, Job, Setup


def _read(decoder: VideoDecoder, job: Job) -> torch.Tensor:
    frames = decoder.get_frames_at(list(job.frames)).data
    return F.resize(F.center_crop(frames, [HEIGHT]), [SIZE])


def stream(setup: Setup) -> Generator[Batch, None, None]:
    clips, pixels = windows(_read, setup), torch.empty(setup.shape)
    mean, std = (255 * torch.tensor(each).view(3, 1, 1, 1) for each in (MEAN, STD))
    while True:
        jobs = []
        for (job, clip), target in zip(islice(clips, setup.batch_size), pixels, strict=True):
            target.copy_(clip.transpose(0, 1)).sub_(mean).div_(std)
            jobs.append(job)
        yield Batch(pixels.numpy(), jobs)
