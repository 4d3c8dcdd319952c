"""One sample, as a source hands over its fields, and the plan that renders its pixels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuload import _native
from gpuload._base import dtypes
from gpuload._base.errors import BadData
from gpuload._decode.decoder import Frames, RawFrames
from gpuload._decode.whole import whole_frames
from gpuload._plan import records, view_table
from gpuload._plan.launch import Launch
from gpuload._plan.layout import Field, Kind, Layout
from gpuload._plan.recipe import FLOW, Recipe
from gpuload._plan.view_plan import ViewPlan
from gpuload._sources.files.storage import Footage

_RESERVED = ("index", "valid")

# Gives a sample's footage of one modality, and calls the function only if it has to be opened.
Lookup = Callable[[int, str, Callable[[], Footage]], Footage]


def _uncached(index: int, modality: str, open_footage: Callable[[], Footage]) -> Footage:
    return open_footage()


class Track(NamedTuple):
    """The frames behind one pixel field.

    `numbers` is (clips, time, parts): each part is a frame that gives `channels` channels, so an
    RGB clip has one part of three channels, and a flow stack has ten parts of one.
    """

    name: str
    frames: Frames
    numbers: NDArray[np.int64]
    channels: int = 3
    still: bool = False  # no time axis


@dataclass
class Sample:
    """`random` is whether samplers draw by default. `warnings` are shown once in the trainer.

    `generator` may be a function, since making one costs more than loading a cheap sample.
    `padding` is the source's own answer for the batch that the sample is in. `progress` is the
    share of the epoch before that batch, if the order is the source's own arrangement.
    """

    arena: _native.Arena
    recipe: Recipe
    generator: np.random.Generator | Callable[[], np.random.Generator]
    random: bool
    seed: int = 0
    epoch: int = 0
    padding: Mapping[str, int] = field(default_factory=dict)
    progress: float | None = None
    cached: Lookup = _uncached
    fields: list[Field] = field(default_factory=list)
    values: dict[str, NDArray[Any]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.arena.clear()
        self.shots: list[ViewPlan] = []
        self.cache_hits: list[bool] = []  # for each modality
        self._region = (0.0, 0.0, 1.0, 1.0)
        self._frame_size = (0, 0)
        self._tracks: list[tuple[Track, list[int]]] = []  # with the picture of each number

    @property
    def rng(self) -> np.random.Generator:
        if callable(self.generator):
            self.generator = self.generator()
        return self.generator

    @property
    def decoded_share(self) -> float:
        """Of each frame's area."""
        left, top, right, bottom = (min(max(edge, 0), 1) for edge in self._region)
        return (right - left) * (bottom - top)

    def add(self, name: str, value: NDArray[Any], kind: Kind, batch_axis: int | None = 0) -> None:
        if name in self.values:
            hint = "; the loader adds it, so give yours another name" if name in _RESERVED else ""
            raise BadData(f"the field {name!r} comes twice{hint}")
        self.fields.append(Field(name, kind, dtypes.name_of(value.dtype), value.shape, batch_axis))
        self.values[name] = value

    def add_label(self, label: NDArray[Any]) -> None:
        """Call this after `add_tracks`: a flip may swap the label."""
        swaps = self.recipe.swap_labels
        if swaps and True in (flips := {shot.flip for shot in self.shots}):
            if len(flips) > 1:
                raise BadData("swap_labels needs all views of a sample flipped alike; use one view")
            if label.ndim:
                label = label[[swaps.get(i, i) for i in range(len(label))]]
            else:
                label = np.asarray(swaps.get(label.item(), label), label.dtype)
        self.add("label", label, "small")

    def add_tracks(self, tracks: Sequence[Track], frame_numbers: NDArray[np.int64]) -> None:
        """Decode the pixel fields, once for a sample. The first track's size sets the geometry."""
        for track in tracks:
            if self.recipe.functions and track.name != FLOW:
                track = self._through_functions(track)
            wanted = track.numbers.ravel().tolist()
            numbers = sorted(set(wanted))
            on_size = partial(self._draw, len(track.numbers))
            pictures = track.frames.decode(self.arena, numbers, on_size)
            if wanted != numbers:
                picture_of = dict(zip(numbers, pictures, strict=True))
                pictures = [picture_of[number] for number in wanted]
            self._tracks.append((track, pictures))
            axes = self._axes(track, rows=1)
            self.fields.append(
                Field(track.name, "pixels", self.recipe.dtype, axes.sample_shape, axes.batch_axis)
            )
        if self.recipe.with_params:
            self._add_params(frame_numbers)

    def _draw(self, clips: int, width: int, height: int) -> None:
        if self.shots:
            return
        self._frame_size = width, height
        for _ in range(clips):
            self.shots += self.recipe.draw(width, height, self.rng)
        self._region = view_table.region(self.shots, width, height)
        self.arena.focus(*self._region)

    def _through_functions(self, track: Track) -> Track:
        clips = whole_frames(track.frames, track.numbers[..., 0], track.channels)
        changed = []
        for clip in clips:
            length, channels = len(clip), clip.shape[-1]
            for function in self.recipe.functions:
                clip = np.asarray(function(clip, self.rng))
                if (
                    clip.dtype != np.uint8
                    or clip.ndim != 4
                    or clip.shape[::3] != (length, channels)
                ):
                    raise BadData(
                        f"the function in Lambda must return uint8 of shape ({length}, H, W, "
                        f"{channels}), not {clip.dtype} of shape {clip.shape}"
                    )
            changed.append(clip)
        if len({clip.shape for clip in changed}) > 1:
            raise BadData("the function in Lambda must give all clips of a sample the same size")
        frames = [frame for clip in changed for frame in clip]
        numbers = np.arange(len(frames)).reshape(track.numbers.shape)
        return track._replace(frames=RawFrames(frames), numbers=numbers)

    def _add_params(self, frame_numbers: NDArray[np.int64]) -> None:
        boxes: Any = [(shot.left, shot.top, shot.width, shot.height) for shot in self.shots]
        flips: Any = [shot.flip for shot in self.shots]
        if len(self.shots) == 1:
            frame_numbers, boxes, flips = frame_numbers[0], boxes[0], flips[0]
        else:
            frame_numbers = frame_numbers.repeat(self.recipe.views, axis=0)
        self.add("frames", frame_numbers, "small")
        self.add("box", np.array(boxes, np.float32), "small")
        self.add("flipped", np.array(flips), "small")

    def _axes(self, track: Track, rows: int) -> view_table.Axes:
        _, time, parts = track.numbers.shape
        shot = self.shots[0]
        sizes = rows, len(self.shots), parts * track.channels, time, shot.out_height, shot.out_width
        absent = "V" * (len(self.shots) == 1) + "T" * track.still
        return view_table.arrange(self.recipe.layout, sizes, absent)

    def seal(self, layout: Layout, row: int) -> Launch | None:
        """Make the arena a plan that writes row `row` of `layout`. None if it draws nothing."""
        if not self.shots:
            return None
        table = view_table.ViewTable(self.recipe, self._frame_size)
        item_bytes = dtypes.storage(self.recipe.dtype).itemsize
        jobs = b""
        for track, pictures in self._tracks:
            axes = self._axes(track, layout.rows)
            _, time, parts = track.numbers.shape
            stride, count = axes.strides, time * parts
            steps = stride["T"] * item_bytes, stride["C"] * item_bytes
            for number, shot in enumerate(self.shots):
                start = (row * stride["N"] + number * stride["V"]) * item_bytes
                start += layout.offsets[track.name]
                if is_flow := track.name == FLOW:
                    view_of = table.add_flow(shot, axes, parts)
                else:
                    view_of = [table.add_colour(shot, axes, track.channels)] * parts
                first = number // self.recipe.views * count
                clip = pictures[first : first + count]
                jobs += _native.clip_jobs(clip, view_of, start, *steps, is_flow and bool(shot.flip))
        self.arena.seal(table.tobytes(), jobs)
        count, shot = len(jobs) // records.JOB.itemsize, self.shots[0]
        size = shot.out_width, shot.out_height
        return Launch(1, count, *size, table.needs_mean, table.tiles) if count else None
