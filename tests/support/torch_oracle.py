"""torchvision's own answer for a clip, and ours from each kernel."""

import numpy as np
import torch

from support import media
from support.plans import transformed

# Wider than two vectors, and with sides that are no multiple of one.
CLIP = np.array([media.scenery(75, 53, seed) // (1 + seed) + 40 * seed for seed in range(2)])


def by_torchvision(transforms, clip=CLIP):
    """In levels, or in 255ths of a float's unit."""
    pixels = torch.from_numpy(clip).permute(0, 3, 1, 2)
    for transform in transforms:
        pixels = transform(pixels)
    return pixels.permute(0, 2, 3, 1).numpy() * (255.0 if pixels.is_floating_point() else 1.0)


def by_kernels(transforms, clip=CLIP, *, kernels=("cpu", "portable", "cuda"), **options):
    """In the same units, once the kernels have been seen to agree."""
    first, *others = (transformed(clip, transforms, device=k, **options)["rgb"] for k in kernels)
    for kernel, other in zip(kernels[1:], others, strict=True):
        if kernel == "portable":
            np.testing.assert_array_equal(other, first)
        assert 255 * np.abs(other - first).mean() < 0.1
    return 255 * first


def error(ours, theirs):
    assert ours.shape == theirs.shape
    return np.abs(ours - theirs).mean()
