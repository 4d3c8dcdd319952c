"""What stands in for a missing clip or record: black frames and zeros, shaped like a real one."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuload import _native
from gpuload._base.errors import BadData, describe
from gpuload._decode.decoder import RawFrames
from gpuload._plan.recipe import FLOW
from gpuload._sources.source import Source
from gpuload._worker.sample import Sample, Track

_NO_MOTION = 128


class Blank(Sample):
    """A source loads a sample into this, and it keeps nothing but the form."""

    tracks: Sequence[Track] = ()

    def add_tracks(self, tracks: Sequence[Track], frame_numbers: NDArray[np.int64]) -> None:
        self.tracks = [self._emptied(track) for track in tracks]
        self._frame_numbers = np.zeros_like(frame_numbers)

    def _emptied(self, track: Track) -> Track:
        size: list[int] = []
        track.frames.decode(self.arena, [int(track.numbers.min())], lambda *wh: size.extend(wh))
        level = _NO_MOTION if track.name == FLOW else 0
        frame = np.full((size[1], size[0], track.channels), level, np.uint8)
        return track._replace(frames=RawFrames([frame]), numbers=np.zeros_like(track.numbers))

    def add_to(self, sample: Sample) -> None:
        if self.tracks:
            sample.add_tracks(self.tracks, self._frame_numbers)
        for field in self.fields:
            sample.add(field.name, np.zeros_like(self.values[field.name]), field.kind)


def blank_of(source: Source, candidates: Iterable[int], sample: Sample) -> Blank:
    """From the first of `candidates` that loads, so that every worker makes the same one."""
    cause = "it has none"
    for index in candidates:
        blank = Blank(_native.Arena(), sample.recipe, np.random.default_rng(0), sample.random)
        try:
            source._load(index, blank)
        except Exception as error:
            cause = f"{source._name(index)}: {describe(error)}"
        else:
            return blank
    raise BadData(f"a blank takes its shape from a good sample, and none was found; {cause}")
