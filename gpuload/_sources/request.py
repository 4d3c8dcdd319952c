"""What a source says of one sample: its values, and where its pixels can be had."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gpuload._decode.decoder import Decoder
from gpuload._plan.fields import PixelField, PixelRole, Value
from gpuload._plan.followers import Follower
from gpuload._plan.frame_plan import FramePlan, Sampling, every_frame
from gpuload._plan.frames import Numbers
from gpuload._plan.layout import BatchShape

# Pictures that are not opened yet. The cache spares that call.
Media = Callable[[], Decoder]


class Sound(Protocol):
    def lengths(self, frames: FramePlan) -> Numbers | None:
        """The samples under each clip, or None if each frame has a window of its own."""

    def read(self, frames: FramePlan, width: int) -> NDArray[Any]:
        """A row for each clip. If it has `lengths`, they are padded to `width`."""


class ClipRequest(Struct, frozen=True):
    """One scene: its fields share one choice of frames and one draw of the transforms.

    It has at most one field of each role. Boxes are drawn in the RGB's pixels, if it has RGB.
    Another request in the same sample, such as a second camera's, has a geometry of its own.
    """

    fields: Sequence[PixelField]
    media: Mapping[PixelRole, Media]
    frames: Sampling | FramePlan
    sounds: Mapping[str, Sound] = {}
    still: bool = False  # no time axis
    mirrored: bool = False  # besides what the transforms draw
    cacheable: bool = False  # the media depend on nothing but the sample's name, and `identity`
    identity: Callable[[PixelRole], str | None] | None = None  # it gives None where none is known
    where: str = ""  # goes before the cause of any fault in it
    fixed: bool = False  # its frames depend on no draw, so they can be sent for at any time
    reads_on: bool = False  # from the last sample; it is the only scene, and going back is costly
    followers: Sequence[Follower] = ()


# All draws of a sample come from one generator, so their order is part of the stream. Each clip is
# therefore planned before the next entry is asked for, and a source that draws may be a generator.
SampleRequest = Iterable[Value | ClipRequest]


def whole_clip(field: PixelField, decoder: Decoder, *, still: bool, where: str = "") -> ClipRequest:
    """Every frame of pictures that are in memory."""
    parts = field.parts
    frames = every_frame(decoder.info.length // parts, parts)
    return ClipRequest((field,), {"rgb": lambda: decoder}, frames, still=still, where=where)


class SampleContext(Struct):
    """All that a sample depends on, besides its index.

    `generator` may be a function, since making one costs more than loading a cheap sample.
    """

    generator: np.random.Generator | Callable[[], np.random.Generator]
    random: bool = False  # whether samplers draw by default
    seed: int = 0
    epoch: int = 0
    batch: BatchShape = BatchShape(1)
    progress: float | None = None  # of the epoch, if the order is the source's own arrangement

    @property
    def rng(self) -> np.random.Generator:
        if callable(self.generator):
            self.generator = self.generator()
        return self.generator
