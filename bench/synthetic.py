"""Small generated frame folders, for the benchmarks that measure the machinery and not decoding."""

from pathlib import Path

import numpy as np
from PIL import Image


def frame_folders(root: Path, clips: int, frames: int, size: tuple[int, int]) -> list[Path]:
    """`size` is (width, height)."""
    rng = np.random.default_rng(0)
    folders = [root / f"clip{number}" for number in range(clips)]
    for folder in folders:
        folder.mkdir(parents=True)
        for frame in range(frames):
            coarse = rng.integers(256, size=(size[1] // 8, size[0] // 8, 3), dtype=np.uint8)
            picture = Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)
            picture.save(folder / f"img_{frame + 1:05d}.jpg", quality=90)
    return folders
