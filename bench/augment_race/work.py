"""The RandAugment workload, and the check of a contender's batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from bench.reference import WrongOutputError
from bench.workloads import MEAN, STD, Batch, Job, Setup, Workload

WORKLOAD = Workload(
    "rand-augment",
    "16 JPEGs through RandAugment(4, 9) and a bicubic crop",
    *("frames", "frames", 16, 1),
    scale=(0.08, 1.0),
)
OPERATIONS, MAGNITUDE, STRENGTH = 4, 9, 0.3
NAMES = (
    *("Identity", "ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate", "Brightness"),
    *("Color", "Contrast", "Sharpness", "Posterize", "Solarize", "AutoContrast", "Equalize"),
)
# What each does at that magnitude.
SHEAR, SHIFT, DEGREES, CHANGE, BITS, THRESHOLD = 0.09, STRENGTH * 150 / 331, 9, 0.27, 7, 179

Operation = tuple[str, int]  # its name, and its sign


@dataclass(frozen=True)
class Augmented(Job):
    operations: Sequence[Operation] = ()


def operations_of(job: Job) -> Sequence[Operation]:
    """A peer's follow from the rest of its job, so that it can use the runners of `bench.peers`."""
    if isinstance(job, Augmented):
        return job.operations
    random = Random(hash((job.frames[0], job.box)))
    return [(random.choice(NAMES), random.choice((1, -1))) for _ in range(OPERATIONS)]


def check(batch: Batch, setup: Setup, bound: float) -> float:
    """Against torchvision, with its antialiasing. Gives the worst clip's mean error in levels."""
    from bench.augment_race._torchvision import read

    if (batch.pixels.shape, batch.pixels.dtype) != (setup.shape, np.float32):
        raise WrongOutputError(f"got {batch.pixels.dtype} {batch.pixels.shape}")
    mean, std = (np.float32(values).reshape(3, 1, 1, 1) for values in (MEAN, STD))
    errors = []
    for clip, job in zip(batch.pixels, batch.jobs, strict=True):
        expected = read(job, setup.workload, antialias=True)
        errors.append(float(np.abs((clip * std + mean) * 255 - expected).mean()))
        if not errors[-1] < bound:
            raise WrongOutputError(
                f"mean error {errors[-1]:.2f} levels, over {bound}, for {operations_of(job)}"
            )
    return max(errors)
