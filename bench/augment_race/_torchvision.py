"""torchvision v2's own operations, on the whole clip at once, in uint8."""

import numpy as np
import torch
from torchvision.io import decode_jpeg, read_file
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

from bench.augment_race.work import MAGNITUDE, OPERATIONS, operations_of
from bench.workloads import HEIGHT, SIZE, WIDTH, Job, Workload

torch.set_num_threads(1)

_AUGMENT = v2.RandAugment(OPERATIONS, MAGNITUDE)


def read(job: Job, workload: Workload, antialias: bool = False) -> np.ndarray:
    clip = torch.stack(decode_jpeg([read_file(file) for file in job.rgb_files()]))
    for name, sign in operations_of(job):
        magnitudes, signed = _AUGMENT._AUGMENTATION_SPACE[name]
        steps = magnitudes(_AUGMENT.num_magnitude_bins, HEIGHT, WIDTH)
        size = 0.0 if steps is None else float(steps[MAGNITUDE]) * (sign if signed else 1)
        clip = _AUGMENT._apply_image_or_video_transform(
            clip, name, size, _AUGMENT.interpolation, _AUGMENT._fill
        )
    left, top, width, height = map(round, job.box)
    clip = functional.resized_crop(
        clip, top, left, height, width, [SIZE, SIZE], InterpolationMode.BICUBIC, antialias
    )
    return (clip.flip(-1) if job.flipped else clip).transpose(0, 1).contiguous().numpy()
