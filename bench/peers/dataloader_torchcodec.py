"""DataLoader + torchcodec, after its performance tips: one batched call, one FFmpeg thread."""

from functools import partial

import numpy as np
from torchcodec.decoders import VideoDecoder, decode_jpeg

from bench.peers import _dataloader
from bench.peers._pixels import flow_clip, rgb_clip
from bench.workloads import Job, Workload


def read(job: Job, workload: Workload) -> np.ndarray:
    if workload.kind == "flow":
        images = (decode_jpeg(file, mode="GRAY") for file in job.flow_files())
        return flow_clip((image.numpy()[0] for image in images), job)
    if workload.kind == "frames":
        images = (decode_jpeg(file) for file in job.rgb_files())
        return rgb_clip((image.numpy().transpose(1, 2, 0) for image in images), job)
    # On files this short, the scan that exact seeking needs costs less than it saves.
    decoder = VideoDecoder(
        job.path, seek_mode="exact", dimension_order="NHWC", num_ffmpeg_threads=1
    )
    return rgb_clip(decoder.get_frames_at(list(job.frames)).data.numpy(), job)


stream = partial(_dataloader.stream_with, read)
