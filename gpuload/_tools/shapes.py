"""The demo's data sets: shapes that move over a still background."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

from gpuload._decode.flow import to_levels

DIRECTIONS = {"down": (0, 1), "left": (-1, 0), "right": (1, 0), "up": (0, -1)}
FLOW_BOUND = 20.0

_CORNERS = {"triangle": 3, "square": 4, "pentagon": 5}
_FPS = 16
_ENCODER_OPTIONS = {"g": "8", "preset": "veryfast", "threads": "1"}


class _Canvas(NamedTuple):
    size: tuple[int, int]  # width and height
    frames: int
    radius: int
    speeds: tuple[int, int]  # in pixels a frame, with the second excluded


_FOLDER_CANVAS = _Canvas((320, 240), 16, 36, (6, 10))
_VIDEO_CANVAS = _Canvas((160, 128), 32, 18, (2, 4))


class _Footage:
    """One shape, which crosses the middle of the canvas."""

    def __init__(self, canvas: _Canvas, way: str, number: int, rng: np.random.Generator) -> None:
        self.way, self.number = way, number
        self.shape = list(_CORNERS)[number % len(_CORNERS)]
        self.velocity = np.array(DIRECTIONS[way]) * rng.integers(*canvas.speeds)
        self.background = _background(canvas.size, rng)
        self._outline = _outline(_CORNERS[self.shape], canvas.radius, rng)
        self.colour = ImageColor.getrgb(f"hsv({rng.integers(360)},70%,100%)")
        halfway = np.array(canvas.size) // 2 - canvas.radius + rng.integers(-12, 13, size=2)
        steps = np.arange(canvas.frames) - canvas.frames // 2
        self._places: NDArray[np.int64] = halfway + steps[:, None] * self.velocity

    def pictures(self, ground: Image.Image, paint: int | tuple[int, ...]) -> Iterator[Image.Image]:
        for left, top in self._places.tolist():
            picture = ground.copy()
            picture.paste(paint, (left, top), self._outline)
            yield picture


def _background(size: tuple[int, int], rng: np.random.Generator) -> Image.Image:
    coarse = rng.integers(30, 110, size=(6, 8, 1)) + rng.integers(30, size=(6, 8, 3))
    return Image.fromarray(coarse.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def _outline(corners: int, radius: int, rng: np.random.Generator) -> Image.Image:
    mask = Image.new("L", (2 * radius + 1,) * 2)
    turn = int(rng.integers(360))
    ImageDraw.Draw(mask).regular_polygon((radius, radius, radius), corners, turn, fill=255)
    return mask


def _scenes(canvas: _Canvas, clips_a_class: int) -> Iterator[_Footage]:
    rng = np.random.default_rng(0)
    for way in DIRECTIONS:
        for number in range(clips_a_class):
            yield _Footage(canvas, way, number, rng)


def write_frame_folders(root: Path, clips_a_class: int) -> Path:
    """Writes a class folder for each direction, with frames and true flow as TSN stores them."""
    still = Image.new("L", _FOLDER_CANVAS.size, int(to_levels(np.array(0.0), FLOW_BOUND)))
    for scene in _scenes(_FOLDER_CANVAS, clips_a_class):
        (folder := root / scene.way / f"clip{scene.number}").mkdir(parents=True)
        layers = {"img": list(scene.pictures(scene.background, scene.colour))}
        for axis, level in zip("xy", to_levels(scene.velocity, FLOW_BOUND).tolist(), strict=True):
            layers[f"flow_{axis}"] = list(scene.pictures(still, level))[:-1]
        for prefix, pictures in layers.items():
            for number, picture in enumerate(pictures, 1):
                picture.save(folder / f"{prefix}_{number:05d}.jpg", quality=90)
    return root


def write_videos(root: Path, clips_a_class: int) -> Path:
    """Writes a class folder of videos for each direction, a list of captions and one of splits."""
    captions, splits = ["path,caption"], ["path,label,split"]
    for scene in _scenes(_VIDEO_CANVAS, clips_a_class):
        name = f"{scene.way}/{scene.way}_{scene.number:02d}.mp4"
        (root / scene.way).mkdir(parents=True, exist_ok=True)
        _encode(root / name, scene)
        captions.append(f"{name},a {scene.shape} moves {scene.way}")
        splits.append(f"{name},{scene.way},{'val' if scene.number % 4 == 3 else 'train'}")
    (root / "captions.csv").write_text("\n".join(captions) + "\n")
    (root / "splits.csv").write_text("\n".join(splits) + "\n")
    return root


def _encode(path: Path, scene: _Footage) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", _FPS, _ENCODER_OPTIONS)
        stream.width, stream.height = scene.background.size
        for picture in scene.pictures(scene.background, scene.colour):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture))))
        container.mux(stream.encode())
