"""timm's operations on Pillow's images, at torchvision's magnitudes and with its nearest warps."""

import numpy as np
from PIL import Image
from timm.data import auto_augment as timm

from bench.augment_race import work
from bench.peers._pixels import planar
from bench.workloads import HEIGHT, SIZE, WIDTH, Job, Workload


def _operate(image: Image.Image, name: str, sign: int) -> Image.Image:
    amounts = {
        "ShearX": [sign * work.SHEAR],
        "ShearY": [sign * work.SHEAR],
        "TranslateX": [-sign * int(work.SHIFT * WIDTH)],
        "TranslateY": [-sign * int(work.SHIFT * HEIGHT)],
        "Rotate": [sign * work.DEGREES],
        "Posterize": [work.BITS],
        "Solarize": [work.THRESHOLD],
        "AutoContrast": [],
        "Equalize": [],
    }.get(name, [1 + sign * work.CHANGE])
    return timm.NAME_TO_OP[name](image, *amounts, resample=Image.Resampling.NEAREST)


def read(job: Job, workload: Workload) -> np.ndarray:
    operations = [each for each in work.operations_of(job) if each[0] != "Identity"]
    left, top, width, height = job.box
    frames = []
    for file in job.rgb_files():
        image = Image.open(file)
        for name, sign in operations:
            image = _operate(image, name, sign)
        box = left, top, left + width, top + height
        image = image.resize((SIZE, SIZE), Image.Resampling.BICUBIC, box)
        frames.append(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if job.flipped else image)
    return planar(map(np.asarray, frames), len(frames))
