"""What stands in for a missing sample: black frames and zeros, shaped like a real one."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from gpuload import _native
from gpuload._base.errors import BadData, StoreError, describe
from gpuload._decode.decoder import RawFrames
from gpuload._decode.media import HeldMedia, Media
from gpuload._decode.runtime import Runtime
from gpuload._decode.sound.resampling import Wave
from gpuload._plan.fields import Value
from gpuload._plan.followers import Follower
from gpuload._plan.frame_plan import FramePlan
from gpuload._plan.frames import Dense, Numbers
from gpuload._sample.request import ClipRequest, SampleContext, Sound
from gpuload._sources.items.clip import Item, clips_of
from gpuload._sources.items.converting import entries_of
from gpuload._sources.items.values import BlankLabel, RaggedArray
from gpuload._sources.source import Source

_LEVELS = {"rgb": 0, "flow": 128}  # black, and no motion


def blank_of(source: Source, candidates: Iterable[int], context: SampleContext) -> Item:
    """Make a blank from the first of `candidates` that loads, so every worker makes the same."""
    cause = "it has none"
    for index in candidates:
        own = SampleContext(index=index, random=context.random, runtime=context.runtime)
        try:
            item = source._item(index, own)
            blank: Item = {}
            for entry in entries_of(item, own):
                if isinstance(entry, Value) and entry.name in item:
                    blank[entry.name] = _zeros(entry, item[entry.name])
                elif isinstance(entry, ClipRequest) and not any(f.listed for f in entry.fields):
                    blank |= clips_of(_black(entry, own))
            return blank
        except StoreError:
            raise
        except Exception as error:
            cause = f"{source._name(index)}: {describe(error)}"
    raise BadData(f"a blank takes its shape from a good sample, and none was found; {cause}")


def _zeros(value: Value, given: Any) -> Any:
    if value.role == "clips":
        return []
    if value.array.dtype.hasobject:
        return "" if isinstance(value.array.item(), str) else None
    if isinstance(given, RaggedArray) and value.padding:
        return given[:0].copy()
    zeros = np.zeros_like(value.array)
    return zeros.view(BlankLabel) if value.role == "label" else zeros


def _black(clip: ClipRequest, context: SampleContext) -> ClipRequest:
    """Make a scene of black frames. The real media are opened once, to learn their shape."""
    runtime = context.runtime
    with ExitStack() as opened:
        decoders = {r: opened.enter_context(media.open(runtime)) for r, media in clip.media.items()}
        infos = {role: decoder.info for role, decoder in decoders.items()}
        shown, pictures, origin = real = clip.choose(infos, context.rng(), context.random)
        sounds = {name: _silence(sound, real, runtime) for name, sound in clip.sounds.items()}
        leading = infos.get("rgb") or infos["flow"]
        followers = [_nothing(each, each.read(shown, leading)) for each in clip.followers]
        media: dict[str, Media] = dict.fromkeys(decoders, HeldMedia(partial(RawFrames, [])))
        for field in clip.fields:
            selection = decoders[field.key].select([int(pictures[field.key].min())])
            selection.decode(_native.Arena())
            shape = 1, *selection.size[::-1], field.channels // field.parts
            black = [*np.full(shape, _LEVELS[field.role], np.uint8)]
            stretch = decoders[field.key].stretch(selection)
            media[field.key] = HeldMedia(partial(RawFrames, black, stretch))
    firsts = {role: 0 * numbers for role, numbers in pictures.items()}
    frames = FramePlan(0 * shown, firsts, origin and origin._replace(times=None))
    return replace(clip, media=media, frames=frames, sounds=sounds, followers=followers, where="")


def _nothing(follower: Follower, rows: NDArray[Any]) -> Follower:
    """Make a mask or values of zeros, unknown flow, or no boxes, points or instances."""
    if (axis := follower.ragged_axis(rows.ndim - 1)) is not None:
        rows = rows.take([], axis + 1)
    zeros = np.full_like(rows, np.nan if follower.role == "flow" else 0)
    return replace(follower, read=lambda shown, info: zeros, prefetch=None)


class _Silence(NamedTuple):
    waves: Wave
    lengths: Numbers | None

    def read(self, frames: FramePlan, runtime: Runtime) -> tuple[Wave, Numbers | None]:
        return self.waves, self.lengths


def _silence(sound: Sound, frames: FramePlan, runtime: Runtime) -> Sound:
    """Make silence. An unbroken one is empty, unless a clip of any video lasts just as long."""
    waves, lengths = sound.read(frames, runtime)
    sampler = frames.origin and frames.origin.sampler
    if lengths is not None and not (isinstance(sampler, Dense) and sampler.fps):
        waves, lengths = waves[..., :0], 0 * lengths
    return _Silence(np.zeros_like(waves), lengths)
