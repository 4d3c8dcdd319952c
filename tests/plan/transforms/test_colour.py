"""Colour against torchvision's documented formulas, on values from 0 to 1."""

import colorsys
import itertools
from collections import Counter

import numpy as np
import pytest
from support.plans import transformed

from gpuload import transforms as T

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
EIGENVALUES = np.array([0.2175, 0.0188, 0.0045])
EIGENVECTORS = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]
)

CLIP = np.random.default_rng(0).integers(256, size=(2, 9, 11, 3), dtype=np.uint8)
CLIP[1] //= 3  # contrast is about each frame's own mean
CLIP[0, 0, :5] = (0, 0, 0), (255, 255, 255), (255, 0, 0), (90, 90, 90), (0, 200, 200)
VALUES = CLIP / 255


def grey(values):
    return (values @ (0.2989, 0.587, 0.114))[..., None]


def blend(values, other, factor):
    return np.clip(factor * values + (1 - factor) * other, 0, 1)


def hue(values, turn):
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in values.reshape(-1, 3).tolist()]
    return np.reshape([colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv], values.shape)


ADJUST = {
    "brightness": lambda values, f: blend(values, 0, f),
    "contrast": lambda values, f: blend(values, grey(values).mean((1, 2), keepdims=True), f),
    "saturation": lambda values, f: blend(values, grey(values), f),
    "hue": hue,
}


def jitter(**amounts):
    return T.ColorJitter(**{name: (amount, amount) for name, amount in amounts.items()})


def rgb(transforms, clip=CLIP, **options):
    return transformed(clip, transforms, **options)["rgb"]


def assert_close(values, expected):
    np.testing.assert_allclose(values, np.broadcast_to(expected, values.shape), atol=2e-5)


@pytest.mark.parametrize("name", ADJUST)
def test_each_adjustment(device, name):
    for amount in (-0.5, -0.2, 0.07, 0.5) if name == "hue" else (0, 0.6, 1.4, 3):
        assert_close(rgb([jitter(**{name: amount})], device=device), ADJUST[name](VALUES, amount))


def test_the_adjustments_come_in_every_order(device):
    amounts = {"brightness": 1.5, "contrast": 1.6, "saturation": 1.7, "hue": 0.2}
    outcomes = []
    for order in itertools.permutations(amounts):
        values = VALUES
        for name in order:
            values = ADJUST[name](values, amounts[name])
        outcomes.append(values)

    def matches(values):
        return frozenset(np.flatnonzero(np.abs(outcomes - values).max((1, 2, 3, 4)) < 1e-4))

    seen = Counter(matches(rgb([jitter(**amounts)], device=device, seed=s)) for s in range(200))
    assert seen.keys() == set(map(matches, outcomes))


@pytest.mark.parametrize("spread, low, high", [(0.4, 0.6, 1.4), (2, 0, 3), ((0.5, 0.7), 0.5, 0.7)])
def test_a_factor_is_uniform_and_shared_by_the_frames(spread, low, high):
    clip = np.full((2, 1, 1, 3), 51, np.uint8)
    factors = np.array([rgb([T.ColorJitter(spread)], clip, seed=s) / 0.2 for s in range(300)])
    assert np.ptp(factors.reshape(300, -1), axis=1).max() == 0
    quantiles = np.quantile((factors - low) / (high - low), [0, 0.25, 0.5, 0.75, 1])
    np.testing.assert_allclose(quantiles, [0, 0.25, 0.5, 0.75, 1], atol=0.08)


def test_contrast_is_measured_on_each_view_after_cropping(device):
    views = rgb([T.ThreeCrop((9, 5)), jitter(contrast=0.3)], device=device)
    assert_close(views, [ADJUST["contrast"](VALUES[:, :, x : x + 5], 0.3) for x in (0, 3, 6)])


def test_steps_follow_the_order_of_the_list(device):
    normalize, bgr = T.Normalize(MEAN, STD, inplace=True), T.ToBGR()
    normalised = (VALUES - MEAN) / STD
    border = [(0, 0), (1, 1), (1, 1), (0, 0)]
    pad = T.CenterCrop((11, 13))
    cases = [
        ([T.ColorJitter(), T.ColorJitter(0, 0, 0, 0), T.RandomGrayscale(0)], VALUES),
        ([T.Normalize(0.5, 0.25)], (VALUES - 0.5) / 0.25),
        ([normalize, normalize], (normalised - MEAN) / STD),
        ([normalize, bgr], normalised[..., ::-1]),
        ([bgr, normalize], (VALUES[..., ::-1] - MEAN) / STD),
        ([T.RandomGrayscale(1), normalize], (grey(VALUES) - MEAN) / STD),
        ([normalize, T.RandomGrayscale(1)], grey(normalised)),
        ([jitter(brightness=2), jitter(brightness=0.5)], np.minimum(VALUES, 0.5)),
        (
            [bgr, jitter(contrast=0.5), normalize],
            (ADJUST["contrast"](VALUES[..., ::-1], 0.5) - MEAN) / STD,
        ),
        ([pad, normalize], (np.pad(VALUES, border) - MEAN) / STD),
        ([normalize, pad], np.pad(normalised, border)),
        ([pad, jitter(contrast=0.5)], ADJUST["contrast"](np.pad(VALUES, border), 0.5)),
    ]
    for transforms, expected in cases:
        assert_close(rgb(transforms, device=device), expected)


def test_uint8_rounds_and_clamps_once(device):
    levels = rgb([jitter(saturation=1.3), T.Lighting(2)], device=device, dtype="uint8")
    exact = rgb([jitter(saturation=1.3), T.Lighting(2)], device=device)
    assert exact.min() < 0 or exact.max() > 1
    assert np.abs(levels - exact.clip(0, 1) * 255).max() <= 0.501


def test_grey_pictures_keep_their_one_channel(device):
    transforms = [jitter(contrast=0.5, saturation=2, hue=0.3), T.Normalize(0.5, 2)]
    values = VALUES[..., :1]
    expected = (blend(values, values.mean((1, 2), keepdims=True), 0.5) - 0.5) / 2
    np.testing.assert_allclose(rgb(transforms, CLIP[..., :1], device=device), expected, atol=1e-4)


def test_random_grayscale_has_probability_p():
    greyed = [np.ptp(rgb([T.RandomGrayscale(0.3)], seed=s), axis=-1).max() == 0 for s in range(400)]
    assert np.mean(greyed) == pytest.approx(0.3, abs=0.07)


def test_lighting_shifts_along_the_principal_colours(device):
    shifts = np.array([rgb([T.Lighting(0.1)], device=device, seed=s) - VALUES for s in range(300)])
    assert np.ptp(shifts, axis=(1, 2, 3)).max() < 1e-6
    alphas = shifts[:, 0, 0, 0] @ np.linalg.inv(EIGENVECTORS).T / EIGENVALUES
    np.testing.assert_allclose(alphas.std(axis=0), 0.1, atol=0.015)
    np.testing.assert_allclose(alphas.mean(axis=0), 0, atol=0.02)


def erased_box(values, before):
    changed = (np.abs(values - before) > 1e-4).any(axis=-1)
    rows, columns = (np.flatnonzero(changed[0].any(axis=axis)) for axis in (1, 0))
    box = np.s_[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    assert changed[box].all() and changed.sum() == changed[box].size
    return box


def test_erasing_fills_one_rectangle_in_the_units_at_its_place(device):
    erase, normalize = T.RandomErasing(1, value=(0.1, 0.2, 0.3)), T.Normalize(MEAN, STD)
    normalised, colour = (VALUES - MEAN) / STD, np.array([0.1, 0.2, 0.3])
    first, last = (rgb(t, device=device) for t in ([erase, normalize], [normalize, erase]))
    box = erased_box(first, normalised)
    assert box == erased_box(last, normalised)
    assert_close(first[box], (colour - MEAN) / STD)
    assert_close(last[box], colour)


def test_an_erased_rectangle_moves_with_later_geometry(device):
    erase = T.RandomErasing(1, (0.2, 0.3), value=2)
    later = rgb([erase, T.RandomHorizontalFlip(1), T.CenterCrop((7, 9))], device=device)
    assert_close(later, rgb([erase], device=device)[:, 1:-1, -2:0:-1])


def test_erasing_draws_its_area_and_shape():
    clip, erase = (
        np.zeros((1, 100, 100, 3), np.uint8),
        T.RandomErasing(0.5, (0.05, 0.15), (1, 4), 1),
    )
    drawn = [rgb([erase], clip, seed=seed) for seed in range(400)]
    heights, widths = np.array([v[erased_box(v, 0)].shape[1:3] for v in drawn if v.any()]).T
    assert len(heights) == pytest.approx(200, abs=30)
    shares = [0, 0.5, 1]
    np.testing.assert_allclose(np.quantile(heights * widths, shares), [500, 1000, 1500], atol=80)
    np.testing.assert_allclose(np.quantile(heights / widths, shares), [1, 2, 4], rtol=0.12)


def test_random_erasing_is_standard_noise_and_the_same_in_every_frame(device):
    transforms = [T.Normalize(10, 0.5), T.RandomErasing(1, (0.4, 0.5), (1, 1), "random")]
    values = rgb(transforms, np.zeros((2, 120, 120, 3), np.uint8), device=device)
    first, second = values[erased_box(values, -20)]
    np.testing.assert_array_equal(first, second)
    assert abs(first.mean()) < 0.03 and abs(first.std() - 1) < 0.03
    for axis in range(3):
        assert abs((first * np.roll(first, 1, axis)).mean()) < 0.03


def test_colour_leaves_flow_alone(device):
    flow = CLIP[..., :2]
    transforms = [
        T.ColorJitter(0.4, 0.4, 0.4, 0.2),
        *(
            T.RandomGrayscale(1),
            T.Lighting(),
            T.ToBGR(),
            T.Normalize(MEAN, STD),
            T.RandomErasing(1),
        ),
    ]
    assert_close(transformed(CLIP, transforms, flow=flow, device=device)["flow"], flow / 127.5 - 1)
    sample = transformed(CLIP, [T.Normalize(0.5, 2, field="flow")], flow=flow, device=device)
    assert_close(sample["rgb"], VALUES)
    assert_close(sample["flow"], (flow / 127.5 - 1.5) / 2)
