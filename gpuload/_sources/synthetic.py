"""`Synthetic`: clips that cost no reading and no decoding."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from gpuload._base import checks
from gpuload._decode.decoder import RawFrames
from gpuload._sources.source import Source
from gpuload._worker.sample import Sample, Track

_MODALITIES = ("rgb", "flow")


class Synthetic(Source):
    """Takes the place of `Clips`, to show how fast training runs when decoding is free.

    Every frame is the same picture of noise. It goes through the transforms and the ring as a
    decoded one does, but is uploaded once a clip.

    Args:
        length: The number of clips.
        frames: The frames of a clip.
        size: Their (height, width) before the transforms.
        modalities: "rgb", "flow" or both.
        flow_stack: Flow frames stacked at each frame, which gives twice as many channels.
        classes: Clip i has the label i modulo this.

    >>> [batch] = gpuload.Loader(gpuload.Synthetic(2, frames=4, size=(48, 64)), batch_size=2)
    >>> batch["rgb"].shape
    (2, 3, 4, 48, 64)
    """

    def __init__(
        self,
        length: int,
        *,
        frames: int = 8,
        size: tuple[int, int] = (256, 340),
        modalities: Sequence[str] = ("rgb",),
        flow_stack: int = 5,
        classes: int = 400,
    ) -> None:
        self._length = checks.whole("length", length)
        self._frames = checks.whole("frames", frames)
        if not isinstance(size, tuple | list) or len(size) != 2:
            raise TypeError(f"size must be (height, width), not {size!r}")
        self._size = [checks.whole("each side of size", side, most=8192) for side in size]
        self._modalities = checks.some_of("modalities", modalities, _MODALITIES)
        self._flow_stack = checks.whole("flow_stack", flow_stack)
        self._classes = checks.whole("classes", classes)

    def __len__(self) -> int:
        return self._length

    def _name(self, index: int) -> str:
        return f"Synthetic[{index}]"

    def _fingerprint(self) -> str:
        return f"Synthetic:{len(self)}"

    def _pixel_channels(self) -> Mapping[str, int]:
        return {name: 3 if name == "rgb" else 2 * self._flow_stack for name in self._modalities}

    @cached_property
    def _tracks(self) -> list[Track]:
        planes = np.random.default_rng(0).integers(256, size=(3, *self._size), dtype=np.uint8)
        pictures = {"rgb": planes.transpose(1, 2, 0), "flow": planes[0]}
        tracks = []
        for name, channels in self._pixel_channels().items():
            parts = 1 if name == "rgb" else channels
            numbers = np.zeros((1, self._frames, parts), np.int64)
            tracks.append(Track(name, RawFrames([pictures[name]]), numbers, channels // parts))
        return tracks

    def _load(self, index: int, sample: Sample) -> None:
        sample.add_tracks(self._tracks, np.arange(self._frames)[None])
        sample.add_label(np.asarray(index % self._classes, np.int64))
