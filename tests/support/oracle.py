"""What the loader should give, worked out by full decodes and Pillow, with none of its code."""

from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image, ImageOps

from gpuload._decode.video.pyav import ANY_TAGS

_CAREFUL = 0x2 | 0x2000 | 0x40000  # SWS_BILINEAR, SWS_FULL_CHR_H_INT and SWS_ACCURATE_RND


def video_frames(path):
    """Every picture of a sequential decode, as RGB."""
    with av.open(str(path), **ANY_TAGS) as container:
        return [
            np.rot90(frame.to_ndarray(format="rgb24", interpolation=_CAREFUL), frame.rotation // 90)
            for frame in container.decode(video=0)
        ]


def sited_frames(path):
    """Every stored picture of a video in BT.601, whose chroma lies at the left of two columns.

    This is worked out here, since before PyAV 17 the scaler takes all chroma to be centred.
    """
    with av.open(str(path)) as container:
        return [_sited(frame) for frame in container.decode(video=0)]


def _sited(frame):
    y, *chroma = (np.reshape(memoryview(p), (p.height, -1))[:, : p.width] for p in frame.planes)
    rows = (np.arange(frame.height) + 0.5) * len(chroma[0]) / frame.height - 0.5
    for axis, places in enumerate([rows, np.arange(frame.width) / 2]):
        stored = np.arange(chroma[0].shape[axis])
        chroma = [np.apply_along_axis(partial(np.interp, places, stored), axis, c) for c in chroma]
    luma, (blue, red) = (y - 16.0) / 219, (np.array(chroma) - 128) / 224
    red, blue = luma + 1.402 * red, luma + 1.772 * blue
    green = (luma - 0.299 * red - 0.114 * blue) / 0.587
    return np.rint(np.clip(np.dstack([red, green, blue]), 0, 1) * 255).astype(np.uint8)


def folder_frames(folder, pattern="img_*", mode="RGB"):
    paths = sorted(Path(folder).glob(pattern))
    return [np.asarray(ImageOps.exif_transpose(Image.open(path)).convert(mode)) for path in paths]


def resample(frame, box, size, flipped=False, box_frame=None):
    """One Pillow resample of `box` (left, top, width, height) to `size` (height, width).

    `box_frame` is the frame that the box was drawn in, if its size differs.
    """
    height, width = frame.shape[:2]
    zoom_y, zoom_x = np.divide(
        (height, width), (frame if box_frame is None else box_frame).shape[:2]
    )
    left, top, box_width, box_height = np.asarray(box, float) * (zoom_x, zoom_y, zoom_x, zoom_y)
    edges = max(left, 0), max(top, 0), min(left + box_width, width), min(top + box_height, height)
    image = Image.fromarray(np.ascontiguousarray(frame))
    pixels = np.asarray(image.resize(size[::-1], Image.BILINEAR, box=edges), np.float32)
    return pixels[:, ::-1] if flipped else pixels


def rgb_clip(frames, numbers, box, size, flipped=False):
    """Levels, as (C, T, H, W)."""
    first = frames[min(numbers)]
    pictures = [resample(frames[number], box, size, flipped, first) for number in numbers]
    return np.stack(pictures).transpose(3, 0, 1, 2)


def flow_clip(xs, ys, numbers, box, size, flipped=False, stack=5, box_frame=None):
    """Levels, as (2 * stack, T, H, W)."""

    def plane(number, channel):
        frame = (ys if channel % 2 else xs)[min(number + channel // 2, len(xs) - 1)]
        levels = resample(frame, box, size, flipped, box_frame)
        return 255 - levels if flipped and channel % 2 == 0 else levels

    return np.array([[plane(n, channel) for n in numbers] for channel in range(2 * stack)])
