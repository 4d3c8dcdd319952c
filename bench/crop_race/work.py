"""The multi-crop workload, and the check of a contender's batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from math import exp, log, sqrt
from random import Random

import numpy as np
from PIL import Image

from bench.reference import WrongOutputError
from bench.workloads import (
    HEIGHT,
    MEAN,
    RATIO,
    STD,
    WIDTH,
    Batch,
    Box,
    Setup,
    Workload,
    draw_jobs,
)
from bench.workloads import Job as Clip

WORKLOAD = Workload(
    "multi-crop", "8 JPEGs as 2 views of 224 and 8 of 96, each jittered", "frames", "frames", 8, 4
)
# DINO's: the number, size and share of the area of its views, and its colour jitter.
OUTPUTS = {"large": (2, 224, (0.4, 1.0)), "small": (8, 96, (0.05, 0.4))}
JITTER = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.2, "hue": 0.1}
NEUTRAL = {"brightness": 1.0, "contrast": 1.0, "saturation": 1.0, "hue": 0.0}
GREY = np.float32([0.2989, 0.587, 0.114])

_FIT_PIXELS, _FIT_STEPS, _ORDERS_REFINED = 1000, 3, 2

Jitter = Sequence[tuple[str, float]]  # in order


@dataclass(frozen=True)
class View:
    box: Box
    flipped: bool
    jitter: Jitter = ()  # gpuload does not tell its own


@dataclass(frozen=True)
class Job:
    clip: Clip
    views: dict[str, list[View]]


def draw(setup: Setup) -> Iterator[Job]:
    random = Random(1)
    for clip in draw_jobs(setup):
        views = {
            name: [_draw_view(scale, random) for _ in range(count)]
            for name, (count, _, scale) in OUTPUTS.items()
        }
        yield Job(clip, views)


def _draw_view(scale: tuple[float, float], random: Random) -> View:
    width = height = WIDTH + 1
    while width > WIDTH or height > HEIGHT:
        area, ratio = WIDTH * HEIGHT * random.uniform(*scale), exp(random.uniform(*map(log, RATIO)))
        width, height = round(sqrt(area * ratio)), round(sqrt(area / ratio))
    box = random.randint(0, WIDTH - width), random.randint(0, HEIGHT - height), width, height
    jitter = [(name, NEUTRAL[name] + random.uniform(-most, most)) for name, most in JITTER.items()]
    random.shuffle(jitter)
    return View(box, random.random() < 0.5, jitter)


def as_batch(pixels: dict[str, np.ndarray], jobs: Iterator[Job]) -> Batch:
    """The first job is checked, so it brings its pixels of every output."""
    checked = ((job, {name: each[0].copy() for name, each in pixels.items()}) for job in jobs)
    return Batch(pixels["large"], (pair for pair, _ in zip(checked, [0], strict=False)))


def check(batch: Batch, setup: Setup, bound: float) -> float:
    """Each view must be its crop, by Pillow, under some jitter within the ranges."""
    [(job, pixels)] = batch.jobs
    frames, errors, amounts = list(map(Image.open, job.clip.rgb_files())), [], []
    for name, (count, size, _) in OUTPUTS.items():
        if (pixels[name].shape, pixels[name].dtype) != ((count, 3, 8, size, size), np.float32):
            raise WrongOutputError(f"{name} is {pixels[name].dtype} {pixels[name].shape}")
        for view, got in zip(job.views[name], pixels[name], strict=True):
            left, top, width, height = view.box
            box = left, top, min(left + width, WIDTH), min(top + height, HEIGHT)
            crop = np.stack(
                [f.resize((size, size), Image.Resampling.BILINEAR, box) for f in frames]
            )
            crop = np.float32(crop[:, :, ::-1] if view.flipped else crop).reshape(8, -1, 3)
            levels = (np.moveaxis(got, 0, -1).reshape(8, -1, 3) * STD + MEAN) * 255
            jitter = view.jitter or _fitted(crop[:1], levels[:1])
            errors.append(float(np.abs(_jittered(crop, jitter) - levels).mean()))
            amounts.append([abs(dict(jitter)[n] - NEUTRAL[n]) / JITTER[n] for n in JITTER])
    if not max(errors) < bound:
        raise WrongOutputError(f"mean error {max(errors):.2f} levels, over {bound}, in {job}")
    if not (np.max(amounts, axis=0) > 0.4).all():
        raise WrongOutputError(f"some of the jitter is left out in {job}")
    return max(errors)


def _fitted(crop: np.ndarray, levels: np.ndarray) -> Jitter:
    """The order and amounts that explain one frame best. A few pixels sort out the orders."""
    few = np.random.default_rng(0).integers(crop.shape[1], size=_FIT_PIXELS)
    starts = ([(name, NEUTRAL[name]) for name in order] for order in permutations(JITTER))
    rough = sorted(_refined(start, crop[:, few], levels[:, few]) for start in starts)
    return min(_refined(start, crop, levels) for _, start in rough[:_ORDERS_REFINED])[1]


def _refined(start: Jitter, crop: np.ndarray, levels: np.ndarray) -> tuple[float, Jitter]:
    """By Gauss and Newton's method, within the ranges. It also gives the error that is left."""
    order, amounts = zip(*start, strict=True)
    low, high = np.array([[NEUTRAL[n] - JITTER[n], NEUTRAL[n] + JITTER[n]] for n in order]).T

    def misses(tried: np.ndarray) -> np.ndarray:
        return (_jittered(crop, list(zip(order, tried.tolist(), strict=True))) - levels).ravel()

    best = np.array(amounts)
    for _ in range(_FIT_STEPS):
        here = misses(best)
        slopes = np.stack([misses(best + nudge) - here for nudge in np.eye(4) / 1000])
        best = (best - np.linalg.lstsq(1000 * slopes.T, here)[0]).clip(low, high)
    return float(np.abs(misses(best)).mean()), list(zip(order, best.tolist(), strict=True))


def _jittered(frames: np.ndarray, jitter: Jitter) -> np.ndarray:
    """torchvision's meaning, on (frames, pixels, 3)."""
    for name, amount in jitter:
        if name == "hue":
            frames = _turned(frames, amount)
            continue
        grey = (frames @ GREY)[..., None]
        other = {"brightness": 0, "saturation": grey, "contrast": grey.mean(1, keepdims=True)}[name]
        frames = (amount * frames + (1 - amount) * other).clip(0, 255)
    return frames


def _turned(frames: np.ndarray, turn: float) -> np.ndarray:
    top, spread = frames.max(-1, keepdims=True), np.ptp(frames, axis=-1, keepdims=True)
    rises = (np.roll(frames, -1, -1) - np.roll(frames, 1, -1)) / np.maximum(spread, 1e-6)
    sixths = np.take_along_axis(rises + np.arange(0, 6, 2), frames.argmax(-1)[..., None], -1)
    away = np.abs((sixths + 6 * turn - np.arange(0, 6, 2) + 3) % 6 - 3)
    return top - spread * (away - 1).clip(0, 1)
