"""JPEG files of every kind, and the planes that the native decoders make of them."""

import io
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image

from gpuload import _native
from gpuload._plan import records
from support import media

# The luma's blocks across and down in a unit, as a frame header writes them.
SAMPLINGS = {"4:4:4": 0x11, "4:2:2": 0x21, "4:4:0": 0x12, "4:2:0": 0x22, "4:1:1": 0x41}


def encode(pixels, quality=90, sampling="4:2:0", restart=0, optimise=False, progressive=False):
    options = {
        cv2.IMWRITE_JPEG_QUALITY: quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR: SAMPLINGS[sampling] << 16 | 0x1111,
        cv2.IMWRITE_JPEG_RST_INTERVAL: restart,
        cv2.IMWRITE_JPEG_OPTIMIZE: optimise,
        cv2.IMWRITE_JPEG_PROGRESSIVE: progressive,
    }
    flat = [int(value) for option in options.items() for value in option]
    return cv2.imencode(".jpg", pixels, flat)[1].tobytes()


def by_pillow(pixels, mode=None, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", **options)
    return file.getvalue()


def random_file(rng, most_side=150, progressive=False):
    """From flat to pure noise, so that every length of code and kind of block turns up."""
    width, height = rng.integers(1, most_side + 1, 2).tolist()
    noise = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    scene = media.scenery(width, height, rng.integers(2**32))
    pixels = [scene, scene, scene // 16 + 100, noise, noise // 128 * 255][rng.integers(5)]
    return encode(
        pixels[..., 0].copy() if rng.random() < 0.3 else pixels,
        quality=rng.choice([5, 30, 75, 90, 90, 97, 100]),
        sampling=rng.choice(list(SAMPLINGS)),
        restart=rng.choice([0, 0, 0, 1, 3, 8, 50]),
        optimise=rng.random() < 0.4,
        progressive=progressive,
    )


@dataclass
class Plane:
    window: list[int]  # left, top, right, bottom
    siting: list[float]
    samples: np.ndarray


def decode(files, decoder="auto", region=(0, 0, 1, 1), luma_only=False):
    """For each file its planes, or None if the decoder left it."""
    arena = _native.Arena()
    arena.focus(*region)
    added = arena.add_jpegs([np.frombuffer(file, np.uint8) for file in files], luma_only, decoder)
    return planes_of(arena, added)


def planes_of(arena, added):
    pictures = np.frombuffer(arena.pictures(), records.PICTURE)

    def read(plane):
        left, top, right, bottom = window = plane["window"].tolist()
        shape, strides = (bottom - top, right - left), (plane["stride"], 1)
        samples = np.ndarray(shape, np.uint8, arena.data(), plane["offset"], strides)
        return Plane(window, plane["siting"].tolist(), samples.copy())

    return [
        None if i < 0 else [read(p) for p in pictures[i]["planes"][: pictures[i]["plane_count"]]]
        for i in added
    ]
