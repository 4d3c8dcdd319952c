"""One sample through the stages: open its media, plan, decode, and seal the kernel's tables."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gpuload import _native
from gpuload._base.errors import BadData, placed
from gpuload._decode.decoder import Decoder, RawFrames, Selection
from gpuload._decode.whole import whole_frames
from gpuload._plan.fields import PixelField, PixelRole, Value
from gpuload._plan.frames import Numbers
from gpuload._plan.jobs import kernel_tables
from gpuload._plan.launch import Launch
from gpuload._plan.recipe import Recipe
from gpuload._plan.sample_plan import ClipPlan, plan_sample
from gpuload._plan.view_table import region
from gpuload._sources.request import ClipRequest, Media, SampleContext, SampleRequest
from gpuload._worker.handover import Handover
from gpuload._worker.sounds import sound_values

# Opens the media of the named field by way of the cache, and says whether they were there.
OpenCached = Callable[[str, Media], tuple[Decoder, bool]]


class _Chosen(Struct, frozen=True):
    """A field's pictures: `wanted` as the batch shows them, and `distinct` as they are decoded."""

    name: str
    wanted: list[int]
    distinct: list[int]
    selection: Selection
    source_size: tuple[int, int] | None = None  # if a `Lambda` has run

    def decode(self, arena: _native.Arena) -> list[int]:
        pictures = self.selection.decode(arena)
        if self.wanted == self.distinct:
            return pictures
        picture_of = dict(zip(self.distinct, pictures, strict=True))
        return [picture_of[number] for number in self.wanted]


class Sample:
    """Making one plans it: its shape is then known, and every draw is made.

    It owns its open decoders until `decode` or `close`. From `decode` on it owns the arena that
    it is given, until that arena is cleared for another sample.
    """

    def __init__(
        self,
        request: SampleRequest,
        recipe: Recipe,
        context: SampleContext,
        open_cached: OpenCached | None = None,
        handover: Handover | None = None,
    ) -> None:
        self.handover = handover
        self.arena: _native.Arena | None = None
        self.warnings: list[str] = []
        self.cache_hits: list[bool] = []
        self.unpadded: dict[str, int] = {}  # lengths that the batch must know before it loads
        self._recipe = recipe
        self._context = context
        self._open_cached = open_cached
        self._decoders: list[Decoder] = []
        self._scenes: list[tuple[ClipPlan, list[_Chosen], str]] = []
        self._pictures: dict[str, list[int]] = {}
        values: list[Value] = []
        try:
            for entry in request:
                if isinstance(entry, Value):
                    values.append(entry)
                    continue
                try:
                    values += self._plan_clip(entry)
                except (BadData, OSError) as error:
                    raise placed(entry.where, error) from None
            clips = [clip for clip, _, _ in self._scenes]
            self.plan = plan_sample(clips, values, recipe, context.batch)
        except BaseException:
            self.close()
            raise

    def _open(self, request: ClipRequest) -> dict[PixelRole, Decoder]:
        names = {field.role: field.name for field in request.fields} if request.cacheable else {}
        decoders = {}
        for role, media in request.media.items():
            if self._open_cached and role in names:
                decoder, hit = self._open_cached(names[role], media)
                self.cache_hits.append(hit)
            else:
                decoder = media()
            self._decoders.append(decoder)
            decoders[role] = decoder
            if decoder.info.warning:
                self.warnings.append(decoder.info.warning)
        return decoders

    def _plan_clip(self, request: ClipRequest) -> list[Value]:
        """Returns its sound. The draws are the frames, then Lambda's, then the views."""
        recipe, context, decoders = self._recipe, self._context, self._open(request)
        infos = {role: decoder.info for role, decoder in decoders.items()}
        frames = request.frames.choose(infos, context.rng, context.random)
        sounds = []
        for name, sound in request.sounds.items():
            heard = sound_values(name, sound, frames, recipe.views, context.batch)
            if isinstance(heard, int):
                self.unpadded[name] = heard
            else:
                sounds += heard
        chosen = {
            field.role: self._select(field, decoders[field.role], frames.pictures[field.role])
            for field in request.fields
        }
        views, source_size = [], None
        if leading := chosen.get("rgb") or chosen.get("flow"):
            source_size = leading.source_size
            for _ in range(len(frames.shown)):
                views += recipe.draw(*leading.selection.size, context.rng)
        for view in views if request.mirrored else ():
            view.mirror()
        clip = ClipPlan(request.fields, frames, views, request.still, source_size)
        self._scenes.append((clip, list(chosen.values()), request.where))
        return sounds

    def _select(self, field: PixelField, decoder: Decoder, numbers: Numbers) -> _Chosen:
        source_size = None
        if self._recipe.functions and field.role == "rgb":
            # What a function returns sets the geometry, so these frames cannot wait for the plan.
            clips = whole_frames(decoder, numbers[..., 0], field.channels)
            source_size = clips.shape[-2], clips.shape[-3]
            decoder = RawFrames(_through(self._recipe.functions, clips, self._context.rng))
            numbers = np.arange(numbers.size)
        wanted = numbers.ravel().tolist()
        distinct = sorted(set(wanted))
        handover = self.handover
        selection = handover.select(decoder, distinct) if handover else decoder.select(distinct)
        return _Chosen(field.name, wanted, distinct, decoder.shown(selection), source_size)

    def decode(self, arena: _native.Arena, *, may_defer: bool = False) -> None:
        """Only what the views read. With `may_defer`, a lone JPEG is left for `decode_deferred`.

        Such a sample may be decoded again, should that refuse the file.
        """
        self.arena = arena
        arena.clear()
        # An arena has one region, and a deferred JPEG is decoded with the last that was set.
        arena.may_defer = may_defer and len(self._scenes) == 1 == len(self._scenes[0][1])
        try:
            for clip, fields, where in self._scenes:
                if fields:
                    arena.focus(*region(clip.views))
                try:
                    for chosen in fields:
                        self._pictures[chosen.name] = chosen.decode(arena)
                except (BadData, OSError) as error:
                    raise placed(where, error) from None
        finally:
            self.close()

    def seal(self, row: int) -> Launch | None:
        """Make the arena a plan that draws this row of the batch. None if there are no pixels."""
        if self.arena is None or not self._pictures:
            return None
        views, jobs, launch = kernel_tables(self.plan, self._recipe, self._pictures, row)
        self.arena.seal(views, jobs)
        return launch

    def close(self) -> None:
        while self._decoders:
            self._decoders.pop().close()


def _through(
    functions: Sequence[Callable[..., Any]], clips: NDArray[np.uint8], rng: np.random.Generator
) -> list[NDArray[np.uint8]]:
    """The frames of all the clips, after `Lambda`."""
    changed = []
    for clip in clips:
        length, channels = len(clip), clip.shape[-1]
        for function in functions:
            clip = np.asarray(function(clip, rng))
            if clip.dtype != np.uint8 or clip.ndim != 4 or clip.shape[::3] != (length, channels):
                raise BadData(
                    f"the function in Lambda must return uint8 of shape ({length}, H, W, "
                    f"{channels}), not {clip.dtype} of shape {clip.shape}"
                )
        changed.append(clip)
    if len({clip.shape for clip in changed}) > 1:
        raise BadData("the function in Lambda must give all clips of a sample the same size")
    return [frame for clip in changed for frame in clip]
