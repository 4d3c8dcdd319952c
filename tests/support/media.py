"""Generated pictures, frame folders and videos."""

import av
import numpy as np
from PIL import Image


def scenery(width, height, seed=0):
    """A picture with the spectrum of a photograph: detailed luma, and smoother colour."""
    rng = np.random.default_rng(seed)

    def blobs(cell):
        coarse = rng.normal(size=(height // cell + 2, width // cell + 2)).astype(np.float32)
        return np.asarray(Image.fromarray(coarse).resize((width, height), Image.BICUBIC))

    luma = 128 + sum(blobs(cell) * weight for cell, weight in ((32, 30), (12, 18), (4, 8)))
    colour = np.stack([blobs(32) * 14 for _ in range(3)], axis=-1)
    return np.clip(luma[..., None] + colour, 0, 255).astype(np.uint8)


def panning(count, width=64, height=48, seed=0):
    """`count` RGB frames, all different, of a camera that moves over scenery."""
    scene = scenery(width + 2 * count, height + count, seed)
    return [scene[i : i + height, 2 * i : 2 * i + width].copy() for i in range(count)]


def write_frames(folder, frames, pattern="img_{:05d}.jpg", first=1, **options):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, first):
        Image.fromarray(frame).save(folder / pattern.format(number), **{"quality": 90, **options})
    return folder


def write_flow(folder, count, width=64, height=48, seed=0, first=1):
    for channel, direction in enumerate("xy"):
        planes = [frame[..., 0] for frame in panning(count, width, height, 2 * seed + channel + 99)]
        write_frames(folder, planes, f"flow_{direction}_{{:05d}}.jpg", first)
    return folder


def write_video(path, frames, codec="libx264", pix_fmt="yuv420p", rate=25, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate, {k: str(v) for k, v in options.items()})
        stream.height, stream.width = frames[0].shape[:2]
        stream.pix_fmt = pix_fmt
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    return path


def make_dataset(root, classes=("jump", "walk"), clips=5, frames=12):
    for label, name in enumerate(classes):
        for clip in range(clips):
            seed = label * clips + clip
            folder = write_frames(root / name / f"clip{clip}", panning(frames, seed=seed))
            write_flow(folder, frames - 1, seed=seed)
    return root
