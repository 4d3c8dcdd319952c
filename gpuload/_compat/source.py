"""The frames and numbers of `proc_load.py`, as a source for the decode workers."""

import os

import msgspec
import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._compat.messages import FLOW_STACK, Clip, Setup
from gpuload._decode.decoder import Frames, RawFrames
from gpuload._decode.images import ImageFiles
from gpuload._plan.colour import Normalize, ToBGR
from gpuload._plan.geometry import RandomHorizontalFlip, Resize
from gpuload._plan.recipe import FLOW, Recipe
from gpuload._plan.view_plan import Transform
from gpuload._sources.files.flow import find_flow
from gpuload._sources.files.frame_names import list_folder
from gpuload._sources.source import Source
from gpuload._worker.sample import Sample, Track

_BGR_MEAN = (104, 117, 123)
_FLOW_MEAN = 128
_FLOW_BOUND = 20.0
_PADDED_TO = 16
_LEAST_SPAN = 32
_RGB_MARGIN = 5

_decode_clips = msgspec.msgpack.Decoder(list[Clip]).decode


def positions(count: int, steps: int, start: float, *, unused: int) -> NDArray[np.int64]:
    """`steps` places from a start to `unused` before the end of `count` padded files."""
    count, first = max(count, _PADDED_TO), 0
    if count > _LEAST_SPAN:
        if not 0 <= start <= 1:
            raise BadData(f"its rand_param[2] must be from 0 to 1, not {start}")
        first = int(start * (count - _LEAST_SPAN))
    interval = (count - first - unused) / max(steps - 1, 1)
    return first + (np.arange(steps) * interval).astype(np.int64)


class RequestedClips(Source):
    """The clips of the current batch, which the workers read from a file that they inherit.

    Clips and time share the buffer's last axis, so a clip may be cut in time into several rows
    with no change to the result. That keeps every worker busy on a batch of few clips.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        cuts = [n for n in range(1, setup.steps + 1) if setup.steps % n == 0]
        self.rows_a_clip = next((n for n in cuts if n * setup.clips >= 2 * setup.workers), cuts[-1])
        # A mirror negates x in the field named FLOW, and in no other.
        self._field = FLOW if setup.negate_flow_x and not setup.rgb else "pixels"
        self.recipe, self._mirroring_recipe = self._recipe(), self._recipe(RandomHorizontalFlip(1))
        self._file = os.memfd_create("gpuload-requests")

    def _recipe(self, *flip: Transform) -> Recipe:
        channels, height, width, _ = self._setup.shape
        colour: list[Transform]
        if self._setup.rgb:
            colour = [ToBGR(), Normalize([level / 255 for level in _BGR_MEAN], 1 / 255)]
        elif self._field == FLOW:
            colour = [Normalize(_FLOW_MEAN / 127.5 - 1, 1 / 127.5, FLOW)]
        else:
            colour = [Normalize(_FLOW_MEAN / 255, 1 / 255)]
        transforms = [Resize((height, width)), *flip, *colour]
        return Recipe(transforms, {self._field: channels}, layout="CHWNT")

    def request(self, clips: list[Clip]) -> None:
        """No worker may be loading."""
        os.ftruncate(self._file, os.pwrite(self._file, msgspec.msgpack.encode(clips), 0))

    def _clip(self, row: int) -> Clip | None:
        clips = _decode_clips(os.pread(self._file, os.fstat(self._file).st_size, 0))
        number = row // self.rows_a_clip
        return clips[number] if number < len(clips) else None

    def __len__(self) -> int:
        return self._setup.clips * self.rows_a_clip

    def _name(self, index: int) -> str:
        clip = self._clip(index)
        return os.fsdecode(clip.folder) if clip else "a blank clip"

    def _fingerprint(self) -> str:
        return "proc_load"

    def _load(self, index: int, sample: Sample) -> None:
        clip = self._clip(index)
        if clip is None:
            frames, numbers = self._blank()
        else:
            folder = os.path.abspath(os.fsdecode(clip.folder))
            if not os.path.isdir(folder):
                raise BadData("there is no such folder")
            frames, numbers = (self._rgb if self._setup.rgb else self._flow)(folder, clip.start)
            if clip.mirrored:
                sample.recipe = self._mirroring_recipe
        numbers = np.split(numbers, self.rows_a_clip)[index % self.rows_a_clip][None]
        track = Track(self._field, frames, numbers, channels=3 if self._setup.rgb else 1)
        sample.add_tracks([track], numbers[..., 0])

    def _rgb(self, folder: str, start: float) -> tuple[Frames, NDArray[np.int64]]:
        files = list_folder(folder).rgb(folder)
        places = positions(len(files), self._setup.steps, start, unused=2 * _RGB_MARGIN)
        numbers = np.minimum(places + _RGB_MARGIN, len(files) - 1)
        return ImageFiles(len(files), files.path), numbers[:, None]

    def _flow(self, folder: str, start: float) -> tuple[Frames, NDArray[np.int64]]:
        flow = find_flow(*os.path.split(folder), None, with_rgb=True)
        places = positions(len(flow.x), self._setup.steps, start, unused=FLOW_STACK)
        pairs = np.minimum(places[:, None] + np.arange(FLOW_STACK), len(flow.x) - 1)
        numbers = 2 * pairs[..., None] + np.arange(2)
        return flow.frames(_FLOW_BOUND), numbers.reshape(len(places), -1)

    def _blank(self) -> tuple[Frames, NDArray[np.int64]]:
        """What `proc_load.py` leaves after a short batch: 0 in RGB, and -128 in flow."""
        levels, parts = (_BGR_MEAN[::-1], 1) if self._setup.rgb else ((0,), 2 * FLOW_STACK)
        frames = RawFrames(np.full((1, 2, 2, len(levels)), levels, np.uint8))
        return frames, np.zeros((self._setup.steps, parts), np.int64)
