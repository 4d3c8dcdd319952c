"""NVIDIA DALI, on the CPU or with its GPU decoders. JPEGs are decoded only inside the crop."""

from collections import deque
from collections.abc import Generator, Iterator
from itertools import islice

import numpy as np
from nvidia.dali import Pipeline, fn, types

from bench.peers._pixels import gains
from bench.workloads import SIZE, Batch, Job, Setup, UnsupportedError, Workload, draw_jobs


def stream(setup: Setup) -> Generator[Batch, None, None]:
    if setup.workload.kind == "video" and setup.device == "cpu":
        raise UnsupportedError("DALI does not decode H.264 on the CPU")
    pending: deque[list[Job]] = deque()
    pipeline = _build(setup, pending)
    while True:
        (output,) = pipeline.run()
        tensor = output.as_tensor()
        if setup.device == "cpu":
            pixels = np.asarray(tensor)
        else:
            import torch

            pixels = torch.from_dlpack(tensor)
        yield Batch(pixels, pending.popleft())


def _build(setup: Setup, pending: deque[list[Job]]) -> Pipeline:
    workload, on_cpu = setup.workload, setup.device == "cpu"
    pipeline = Pipeline(
        setup.batch_size,
        num_threads=setup.workers,
        device_id=None if on_cpu else 0,
        prefetch_queue_depth=2,
    )
    with pipeline:
        anchor, extent, flipped, mean, std, frames, *files = fn.external_source(
            _feed(setup, pending), num_outputs=6 + _file_count(workload)
        )
        decoder = "cpu" if on_cpu else "mixed"
        if workload.kind == "video":
            whole = fn.decoders.video(files[0], frames=frames, device=decoder)
            clip = fn.slice(whole, start=anchor, shape=extent, axis_names="WH")
        else:
            crops = [
                fn.decoders.image_slice(
                    file,
                    start=anchor,
                    shape=extent,
                    axis_names="WH",
                    output_type=types.GRAY if workload.kind == "flow" else types.RGB,
                    device=decoder,
                )
                for file in files
            ]
            clip = fn.stack(*crops, axis=0, axis_name="F")
        clip = fn.resize(clip, size=(SIZE, SIZE), antialias=False)
        if workload.kind == "flow":
            clip = fn.reshape(clip, shape=(workload.channels, -1, SIZE, SIZE), layout="CFHW")
        pipeline.set_outputs(
            fn.crop_mirror_normalize(
                clip, mirror=flipped, mean=mean, std=std, dtype=types.FLOAT, output_layout="CFHW"
            )
        )
    pipeline.build()
    return pipeline


def _file_count(workload: Workload) -> int:
    counts = {"video": 1, "frames": workload.length, "flow": workload.length * workload.channels}
    return counts[workload.kind]


def _feed(setup: Setup, pending: deque[list[Job]]) -> Iterator[list[list[np.ndarray]]]:
    jobs = draw_jobs(setup)
    while True:
        pending.append(list(islice(jobs, setup.batch_size)))
        samples = [_inputs(job, setup.workload) for job in pending[-1]]
        yield [list(column) for column in zip(*samples, strict=True)]


def _inputs(job: Job, workload: Workload) -> list[np.ndarray]:
    if workload.kind == "video":
        files = [job.path]
    else:
        files = job.flow_files() if workload.kind == "flow" else job.rgb_files()
    scale, offset = np.array(gains(job, workload), np.float32).T
    return [
        np.array(job.box[:2], np.int32),
        np.array(job.box[2:], np.int32),
        np.array(job.flipped, np.int32),
        -offset / scale,
        1 / scale,
        np.array(job.frames, np.int32),
        *(np.fromfile(file, np.uint8) for file in files),
    ]
