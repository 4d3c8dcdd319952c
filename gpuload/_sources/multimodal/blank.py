"""What stands in for a missing clip or record: black frames and zeros, shaped like a real one."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuload import _native
from gpuload._base.errors import BadData, StoreError, describe
from gpuload._decode.decoder import RawFrames
from gpuload._decode.sound.resampling import Wave
from gpuload._plan.fields import PixelRole, Value
from gpuload._plan.followers import Follower
from gpuload._plan.frame_plan import FramePlan
from gpuload._plan.frames import Numbers
from gpuload._plan.text import text_value
from gpuload._sources.request import ClipRequest, Media, SampleContext, SampleRequest, Sound
from gpuload._sources.source import Source

_LEVELS = {"rgb": 0, "flow": 128}  # black, and no motion


def blank_of(source: Source, candidates: Iterable[int], random: bool) -> SampleRequest:
    """From the first of `candidates` that loads, so that every worker makes the same one."""
    cause = "it has none"
    for index in candidates:
        context = SampleContext(np.random.default_rng(0), random)
        try:
            return [
                _zeros(entry) if isinstance(entry, Value) else _black(entry, context)
                for entry in source._describe(index, context)
            ]
        except StoreError:
            raise
        except Exception as error:
            cause = f"{source._name(index)}: {describe(error)}"
    raise BadData(f"a blank takes its shape from a good sample, and none was found; {cause}")


def _zeros(value: Value) -> Value:
    """No mirror swaps its label, which is no class."""
    if value.array.dtype.hasobject:
        return text_value(value.name, "" if isinstance(value.array.item(), str) else None)
    role = "small" if value.role == "label" else value.role
    shape = [max(size, 0) for size in value.shape]
    return Value(value.name, np.zeros(shape, value.array.dtype), role, value.axis)


def _black(clip: ClipRequest, context: SampleContext) -> ClipRequest:
    """The real media are opened here, once, to learn their shape."""
    with ExitStack() as opened:
        decoders = {role: opened.enter_context(media()) for role, media in clip.media.items()}
        infos = {role: decoder.info for role, decoder in decoders.items()}
        shown, pictures, origin = real = clip.frames.choose(infos, context.rng, context.random)
        sounds = {name: _silence(sound, real) for name, sound in clip.sounds.items()}
        leading = infos.get("rgb") or infos["flow"]
        followers = [_nothing(each, each.read(shown, leading)) for each in clip.followers]
        media: dict[PixelRole, Media] = dict.fromkeys(decoders, partial(RawFrames, []))
        for field in clip.fields:
            selection = decoders[field.role].select([int(pictures[field.role].min())])
            selection.decode(_native.Arena())
            shape = 1, *selection.size[::-1], field.channels // field.parts
            black = [*np.full(shape, _LEVELS[field.role], np.uint8)]
            media[field.role] = partial(RawFrames, black, decoders[field.role].stretch(selection))
    firsts = {role: 0 * numbers for role, numbers in pictures.items()}
    frames = FramePlan(0 * shown, firsts, origin and origin._replace(times=None))
    return ClipRequest(clip.fields, media, frames, sounds, clip.still, followers=followers)


def _nothing(follower: Follower, rows: np.ndarray) -> Follower:
    """A mask of zeros, and no boxes or points."""
    if follower.role != "mask":
        rows = rows[..., :0, :] if follower.role == "boxes" else rows[:, :0]
    zeros = np.zeros_like(rows)
    return replace(follower, read=lambda shown, info: zeros, prefetch=None)


class _Silence(NamedTuple):
    unbroken: Numbers | None
    windows: Wave

    def lengths(self, frames: FramePlan) -> Numbers | None:
        return self.unbroken

    def read(self, frames: FramePlan, width: int) -> Wave:
        return np.zeros((len(frames.shown), 1, width), np.float32) if width else self.windows


def _silence(sound: Sound, frames: FramePlan) -> Sound:
    if (lengths := sound.lengths(frames)) is None:
        return _Silence(None, np.zeros_like(sound.read(frames, 0)))
    return _Silence(lengths * frames.lasts_alike, np.zeros(0, np.float32))
