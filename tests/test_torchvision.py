"""torchvision v2 transforms in the list: look-alikes everywhere, the real ones where installed."""

import pickle

import numpy as np
import pytest
from support.loading import assert_same, load
from support.media import panning
from support.plans import transformed

import gpuload
from gpuload import transforms as T
from gpuload._plan.fields import PixelField
from gpuload._plan.recipe import Recipe

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
FILTER = {"interpolation": "bilinear", "antialias": True}
real = pytest.mark.needs("torchvision")


def like(name, module="torchvision.transforms.v2._geometry", **attributes):
    """An object with the class name and the attributes that torchvision's has."""
    return type(name, (), {"__module__": module, **attributes})()


def to_dtype(dtype, scale=True):
    return like("ToDtype", dtype=f"torch.{dtype}", scale=scale)


def crop(**settings):
    usual = {"padding": None, "pad_if_needed": False, "fill": 0, "padding_mode": "constant"}
    return like("RandomCrop", size=(8, 8), **usual | settings)


def erase(value):
    return like("RandomErasing", p=0.5, scale=(0.02, 0.33), ratio=(0.3, 3.3), value=value)


def understood(transforms, dtype="float32"):
    return repr(Recipe(transforms, [PixelField("rgb")], dtype=dtype).transforms)


NORMALIZE = like("Normalize", mean=MEAN, std=STD)
FLOAT = to_dtype("float32")


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ([like("Resize", size=[8], max_size=20, **FILTER)], [T.Resize(8, max_size=20)]),
        ([like("Grayscale", num_output_channels=3)], [T.RandomGrayscale(1)]),
        ([like("ToImage"), to_dtype("uint8"), like("ToTensor"), like("Identity")], []),
        ([FLOAT, to_dtype("float32", scale=False)], []),
        ([crop(padding=[1, 2, 3, 4], fill=None)], [T.RandomCrop(8, (1, 3, 2, 4))]),
        ([crop(fill=51), FLOAT, crop(fill=0.2)], [T.RandomCrop(8, fill=51)] * 2),
        ([erase([51]), FLOAT, erase([0.2])], [T.RandomErasing(value=0.2)] * 2),
        ([crop(fill=51), erase([0.2])], [T.RandomCrop(8, fill=51), T.RandomErasing(value=0.2)]),
        (
            [FLOAT, NORMALIZE, crop(fill=2), erase(None)],
            [T.Normalize(MEAN, STD), T.RandomCrop(8, fill=2), T.RandomErasing(value="random")],
        ),
    ],
)
def test_matches(theirs, ours):
    assert understood(theirs) == understood(ours)


@pytest.mark.parametrize(
    "theirs, dtype",
    [("float32", "bfloat16"), ("float16", "float16"), ("uint8", "uint8")],
)
def test_a_conversion_to_the_loaders_type_is_nothing(theirs, dtype):
    assert understood([to_dtype(theirs)], dtype) == "[]"


@pytest.mark.parametrize(
    "theirs, error, words",
    [
        ([like("RandAugment")], TypeError, "torchvision's RandAugment has no match.*Lambda"),
        ([like("Compose", transforms=[like("MixUp")])], TypeError, "MixUp.*training loop"),
        ([like("Resize", "torchvision.transforms.transforms")], TypeError, r"Resize is not.*\.v2"),
        (like("Compose", "torchvision.transforms.transforms"), TypeError, r"Compose is not.*\.v2"),
        ([like("Resize", "mine", size=[8], max_size=None, **FILTER)], TypeError, "not a transform"),
        ([crop(padding_mode="reflect")], ValueError, "RandomCrop.*padding_mode must be"),
        ([crop(fill={"others": 0})], ValueError, "RandomCrop.*fill must be a number"),
        ([like("Grayscale", num_output_channels=1)], ValueError, "num_output_channels must be 3"),
        ([erase(None), FLOAT], ValueError, "must follow ToDtype"),
        ([to_dtype("float32", scale=False)], ValueError, "set scale=True"),
        ([to_dtype("float16")], ValueError, "set dtype='float16'"),
        ([to_dtype("uint8")], ValueError, "set dtype='uint8'"),
        ([to_dtype("float64")], ValueError, "not float64"),
        ([FLOAT, to_dtype("uint8")], ValueError, "goes back from float32"),
    ],
)
def test_refusals(theirs, error, words):
    with pytest.raises(error, match=words):
        understood(theirs)


def test_a_compose_loads_the_same_bytes_and_workers_need_no_torchvision(dataset):
    flip = like("Compose", transforms=[like("RandomHorizontalFlip", p=0.5)])
    theirs = like("Compose", transforms=[like("ToImage"), crop(), flip, T.ToBGR(), FLOAT])
    ours = [T.RandomCrop(8), T.RandomHorizontalFlip(), T.ToBGR()]
    clips = gpuload.Clips(dataset, frames=gpuload.Segments(2))
    assert_same(*(load(clips, transforms=given, batch_size=5) for given in (theirs, ours)))
    assert b"torchvision" not in pickle.dumps(Recipe(theirs, [PixelField("rgb")]))


@pytest.fixture
def v2():
    from torchvision.transforms import v2

    return v2


@real
@pytest.mark.parametrize(
    "name, arguments",
    [
        ("CenterCrop", [(8, 9)]),
        ("ColorJitter", [0.4, (0.5, 1), 0, 0.1]),
        ("Normalize", [MEAN, STD]),
        ("RandomCrop", [(8, 9), (1, 2, 3, 4), True, (5, 6, 7)]),
        ("RandomCrop", [8, (1, 2)]),
        ("RandomErasing", [0.2, (0.1, 0.2), (1, 2), "random"]),
        ("RandomErasing", []),
        ("RandomGrayscale", [0.3]),
        ("RandomHorizontalFlip", [0.3]),
        ("RandomResize", [8, 16]),
        ("RandomResizedCrop", [8, (0.5, 1), (1, 2)]),
        ("Resize", [8]),
        ("Resize", [(8, 9)]),
        ("TenCrop", [8]),
    ],
)
def test_real_ones_mean_what_ours_do_with_the_same_arguments(v2, name, arguments):
    assert understood([getattr(v2, name)(*arguments)]) == understood([getattr(T, name)(*arguments)])


@real
def test_real_ones_give_the_pixels_that_torchvision_gives(v2):
    import torch

    clip = np.array(panning(2))
    to_float = v2.ToDtype(torch.float32, scale=True)
    height, width = clip.shape[1] + 6, clip.shape[2] + 4
    normalize = v2.Normalize(torch.tensor(MEAN), torch.tensor([1.0, 0.9, 0.8]))
    for steps in (
        [v2.ToImage(), v2.Resize(32), v2.CenterCrop(24), to_float, normalize],
        [v2.RandomCrop((height, width), (1, 2, 3, 4), fill=200), to_float],
        [to_float, v2.RandomCrop((height, width), (1, 2, 3, 4), fill=0.7), normalize],
        [v2.RandomHorizontalFlip(1), to_float, v2.ColorJitter((0.6, 0.6)), v2.Grayscale(3)],
    ):
        compose = v2.Compose(steps)
        expected = compose(torch.from_numpy(clip).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        np.testing.assert_allclose(transformed(clip, compose)["rgb"], expected, atol=2 / 255)


@real
def test_real_ones_that_differ_are_refused_by_name(v2):
    import torch
    from torchvision import transforms as v1

    for transform in (
        v1.Resize(8),
        v2.Resize(8, v2.InterpolationMode.BICUBIC),
        v2.RandomResizedCrop(8, antialias=False),
        v2.RandomCrop(8, 2, padding_mode="reflect"),
        v2.RandomApply([v2.ColorJitter(0.4)]),
        v2.RandomVerticalFlip(),
        v2.TenCrop(8, vertical_flip=True),
        v2.ToDtype(torch.float32),
        v2.ToDtype({"others": torch.float32}, scale=True),
        v2.Lambda(abs),
    ):
        with pytest.raises((TypeError, ValueError), match=f"'s {type(transform).__name__} "):
            understood([transform])
