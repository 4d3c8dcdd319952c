"""Small generated clips, for the benchmarks that measure the machinery and not decoding."""

from pathlib import Path

import av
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


def as_video(folder: Path) -> Path:
    """Writes a folder's frames beside it, as H.264."""
    path = folder.with_suffix(".mp4")
    frames = [av.VideoFrame.from_image(Image.open(file)) for file in sorted(folder.iterdir())]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 25, width=frames[0].width, height=frames[0].height)
        for frame in [*frames, None]:
            container.mux(stream.encode(frame))
    return path
