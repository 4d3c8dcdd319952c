"""Buckets on 720p clips of mixed shape and length, against DataLoader with a bucket sampler.

Exits with 1 if a contender fails or gives wrong output.
"""

import sys
from itertools import islice
from pathlib import Path

import av
import numpy as np
from PIL import Image

from bench import dataset, options, race, report
from bench.bucket_race import BUCKETS, WORKLOAD, bucket_of
from bench.contenders import OURS, Contender
from bench.reference import WrongOutputError, to_rgb
from bench.workloads import Batch, Job, Setup

CONTENDERS = {
    OURS: Contender("gpuload", "bench.bucket_race.ours"),
    "opencv": Contender("torchcodec, OpenCV resize", "bench.bucket_race.torchcodec_opencv"),
    "native": Contender("torchcodec, own resize", "bench.bucket_race.torchcodec_native"),
}


def _error(clip: np.ndarray, job: Job, shift: int = 0) -> float:
    """Against a sequential decode and one Pillow resample, over some of the frames."""
    left, top, width, height = job.box
    box, errors = (left, top, left + width, top + height), []
    with av.open(job.path) as container:
        frames = list(islice(container.decode(video=0), job.frames[-1] + 2))
    for time, number in list(enumerate(job.frames))[1:-1:8]:
        picture = to_rgb(frames[number + shift].to_ndarray())
        expected = picture.resize(clip.shape[:1:-1], Image.Resampling.BILINEAR, box)
        errors.append(np.abs((clip[:, time].transpose(1, 2, 0) + 1) * 127.5 - expected).mean())
    return float(np.mean(errors))


def check(batch: Batch, setup: Setup, bound: float) -> float:
    errors = []
    for clip, job in zip(batch.pixels, batch.jobs, strict=True):
        bucket = BUCKETS[bucket_of(Path(job.path))]
        shape = (bucket.batch_size, 3, bucket.frames, *bucket.size)
        if batch.pixels.shape != shape or batch.pixels.dtype != np.float32:
            raise WrongOutputError(f"got {batch.pixels.dtype} {batch.pixels.shape}, not {shape}")
        errors.append(_error(clip, job))
        if not errors[-1] < bound or set(np.diff(job.frames)) != {1}:
            raise WrongOutputError(f"mean error {errors[-1]:.2f} levels, of {bound}, in {job}")
        if min(_error(clip, job, shift) for shift in (-1, 1)) < 0.9 * errors[-1]:
            raise WrongOutputError(f"the frames are off by one in {job}")
    return max(errors)


def main() -> int:
    parser = options.parser(__doc__, CONTENDERS)
    parser.set_defaults(workers=2, rounds=5, seconds=3.0)
    args = parser.parse_args()
    entrants = {name: CONTENDERS[name] for name in args.contenders}
    root = dataset.prepare(args.footage, [WORKLOAD.folder], args.data)
    results = report.header(
        args.footage, entrants, workers=args.workers, rounds=args.rounds, seconds=args.seconds
    )
    report.print_header(results)
    with race.hosting(entrants) as hosts:
        setup = Setup(WORKLOAD, root, args.workers)
        result = race.run(hosts, setup, args.rounds, args.seconds, check)
    results["workloads"][WORKLOAD.name] = result
    report.print_workload(results, WORKLOAD.name)
    report.save(results, args.json)
    return int(race.any_failed(results["workloads"]))


if __name__ == "__main__":
    sys.exit(main())
