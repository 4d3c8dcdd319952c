"""RandAugment against torchvision's and timm's: each operation, and the draws."""

import random
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image
from support import media
from support.torch_oracle import CLIP, by_kernels, by_torchvision, error
from timm.data import auto_augment as timm
from torchvision.transforms import v2

from gpuload import transforms as T
from gpuload._plan.view_plan import Transform, ViewPlan

SPACE = v2.RandAugment._AUGMENTATION_SPACE
TIMM = T.RandAugment.from_timm


class Fixed(Transform):
    """The operations that `augment` might have drawn."""

    def __init__(self, augment, strength, *operations):
        self.augment, self.strength, self.operations = augment, strength, operations

    def _apply(self, view, rng):
        for name, sign in self.operations:
            self.augment._operate(view, rng, name, self.strength, sign)


def torchvisions(theirs, name, sign):
    def operate(pixels):
        magnitudes = SPACE[name][0](theirs.num_magnitude_bins, *pixels.shape[-2:])
        size = 0.0 if magnitudes is None else float(magnitudes[theirs.magnitude])
        size *= sign if SPACE[name][1] else 1
        return theirs._apply_image_or_video_transform(
            pixels, name, size, theirs.interpolation, theirs._fill
        )

    return operate


@pytest.mark.parametrize("name", SPACE)
def test_each_operation_is_torchvisions(name):
    for magnitude, sign, clip, options in (
        (9, 1, CLIP, {}),
        (29, -1, CLIP, {"interpolation": "bilinear"}),
        (17, 1, CLIP, {"interpolation": "bilinear", "fill": (200, 100, 0)}),
        (23, -1, CLIP[..., :1], {"fill": 90}),
    ):
        theirs, ours = (kind(1, magnitude, **options) for kind in (v2.RandAugment, T.RandAugment))
        fixed = Fixed(ours, ours._strength(None), (name, sign))
        expected = by_torchvision([torchvisions(theirs, name, sign)], clip)
        assert error(by_kernels([fixed], clip), expected) < 0.4


@pytest.mark.parametrize("kind", ["scenery", "stripes", "one light pixel"])
def test_the_histogram_of_a_large_picture(kind):
    """It counts one pixel in five."""
    clip = media.scenery(233, 170)[None] // 2
    if kind == "stripes":
        clip[:, ::2] += 90
        clip[:, :, ::5] += 30
    elif kind == "one light pixel":
        clip = clip.clip(0, 70)
        clip[0, 0, 1] = 71
    expected = by_torchvision([v2.functional.equalize], clip)
    assert error(by_kernels([Fixed(T.RandAugment(), 0, ("Equalize", 1))], clip), expected) < 0.5


@pytest.mark.parametrize("seed", range(25))
def test_four_operations_and_a_crop_are_torchvisions(seed):
    rng = random.Random(seed)
    drawn = [(rng.choice(list(SPACE)), rng.choice([1, -1])) for _ in range(4)]
    theirs = v2.RandAugment(4, 9, fill=77)
    before = [v2.RandomHorizontalFlip(seed % 2), v2.RandomVerticalFlip((seed % 3 == 0 and 1) or 0)]
    after = [v2.Pad([-rng.randrange(20) for _ in range(4)])]
    ours = by_kernels([*before, Fixed(T.RandAugment(fill=77), 0.3, *drawn), *after])
    expected = by_torchvision([*before, *(torchvisions(theirs, *each) for each in drawn), *after])
    assert error(ours, expected) < 1


@pytest.mark.parametrize("number", range(15))
@pytest.mark.parametrize(
    "config, filter", [("rand-m7-p1-inc1", "bicubic"), ("rand-m4-p1", "bilinear")]
)
def test_each_operation_is_timms(monkeypatch, number, config, filter):
    sign = 1 if number % 2 == (filter == "bicubic") else -1
    monkeypatch.setattr(timm, "_randomly_negate", lambda value: sign * value)
    settings = {"interpolation": Image.Resampling[filter.upper()]}
    theirs = timm.rand_augment_transform(config, settings).ops[number]
    name = theirs.name.removesuffix("Increasing").removesuffix("Rel")
    ours = TIMM(config, interpolation=filter)
    fixed = Fixed(ours, ours._strength(np.random.default_rng(0)), (name, sign))
    expected = np.array([theirs(Image.fromarray(frame)) for frame in CLIP])
    assert error(by_kernels([fixed]), expected) < 0.8  # Pillow rounds its warps down


def draws(augment, count):
    made, rng = [], np.random.default_rng(0)
    augment._operate = lambda view, rng, *drawn: made.append(drawn)
    for _ in range(count):
        augment._apply(ViewPlan.whole(8, 8), rng)
    return zip(*made, strict=True)


def test_torchvisions_draws():
    names, strengths, signs = draws(T.RandAugment(4, 9), 3500)
    counts = Counter(names)
    assert counts.keys() == SPACE.keys() and len(names) == 14_000
    assert all(abs(count - 1000) < 110 for count in counts.values())
    assert set(strengths) == {0.3} and abs(np.mean(signs)) < 0.03


@pytest.mark.parametrize(
    "config", ["rand-m7-n4-mstd0.5-inc1", "rand-m9-mstd3-mmax12-p0.8", "rand-m6-n3-mstd101"]
)
def test_timms_draws(config):
    theirs, levels = timm.rand_augment_transform(config, {"img_mean": (0, 0, 0)}), []
    for operation in theirs.ops:
        operation.level_fn = lambda level, _: levels.append(level) or ()
        operation.aug_fn = lambda image, **_: image
    random.seed(0), np.random.seed(0), torch.manual_seed(0)
    for _ in range(3000):
        theirs(None)
    names, strengths, _ = draws(TIMM(config), 3000)
    assert len(names) == pytest.approx(len(levels), rel=0.05)
    assert len(set(names)) == 15 and min(Counter(names).values()) > len(names) / 15 * 0.8
    shares = [5, 25, 50, 75, 95]
    ours = 10 * np.percentile(strengths, shares)
    np.testing.assert_allclose(ours, np.percentile(levels, shares), atol=0.25)
