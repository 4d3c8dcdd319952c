"""Transforms for `Loader(transforms=[...])`, with torchvision v2's names, arguments and meaning.

They are drawn once for each clip, shared by RGB and flow, and run as one fused pass.
"""

from gpuload._plan.choices import RandomApply, RandomChoice
from gpuload._plan.colour import (
    ColorJitter,
    Lambda,
    Lighting,
    Normalize,
    RandomErasing,
    RandomGrayscale,
    ToBGR,
)
from gpuload._plan.crops import MultiScaleCrop, TenCrop, ThreeCrop
from gpuload._plan.geometry import (
    CenterCrop,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResize,
    RandomResizedCrop,
    Resize,
)
from gpuload._plan.mixing import CutMix, MixUp
from gpuload._plan.views import Views

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "CutMix",
    "Lambda",
    "Lighting",
    "MixUp",
    "MultiScaleCrop",
    "Normalize",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResize",
    "RandomResizedCrop",
    "Resize",
    "TenCrop",
    "ThreeCrop",
    "ToBGR",
    "Views",
]
