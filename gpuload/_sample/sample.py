"""One sample through the stages: open its media, plan, decode, and seal the kernel's tables."""

from collections.abc import Callable

import numpy as np

from gpuload import _native
from gpuload._base.errors import BadData, placed
from gpuload._decode.decoder import Decoder
from gpuload._decode.media import Media
from gpuload._decode.runtime import Runtime
from gpuload._plan.fields import PixelField, Value
from gpuload._plan.followers import follow
from gpuload._plan.frame_plan import FramePlan
from gpuload._plan.jobs import kernel_tables
from gpuload._plan.launch import Launch
from gpuload._plan.outputs import Output, Outputs
from gpuload._plan.sample_plan import ClipPlan, params, plan_sample, sound_values
from gpuload._plan.scaling import own_view, paired_clip
from gpuload._sample.choosing import Chosen, FieldPictures
from gpuload._sample.handover import Handover
from gpuload._sample.lambdas import check_in_step
from gpuload._sample.request import ClipRequest, SampleContext, SampleRequest

# Opens media by way of the cache, and says whether they were there. The flag says that the frames
# are needed on the host.
OpenCached = Callable[[Media, Runtime, bool], tuple[Decoder, bool]]


class Sample:
    """Making one plans it: its shape is then known, and every draw is made.

    It owns its open decoders until `decode` or `close`. From `decode` on it owns the arena that
    it is given, until that arena is cleared for another sample.
    """

    def __init__(
        self,
        request: SampleRequest,
        outputs: Outputs,
        context: SampleContext,
        open_cached: OpenCached | None = None,
        handover: Handover | None = None,
    ) -> None:
        self.handover = handover
        self.arena: _native.Arena | None = None
        self.pickled = b""  # what a collate function will see of it
        self.warnings: list[str] = []
        self.cache_hits: list[bool] = []
        self._context = context
        self._open_cached = open_cached
        self._decoders: list[Decoder] = []
        self.chosen: list[Chosen] = []  # each is decoded once
        self._read_by: list[tuple[str, Chosen]] = []  # a pixel field of the batch, draw by draw
        self._clips: list[ClipPlan] = []
        self._added: list[Value] = []
        self._owns_values = False
        values: list[Value] = []
        scenes: list[ClipRequest] = []
        for entry in request:
            if isinstance(entry, Value):
                values.append(entry)
            else:
                scenes.append(entry)
        fields = tuple([field for each in scenes for field in each.fields])
        self._outputs = outputs.bound(fields, tuple([v.name for v in values if v.role == "clips"]))
        try:
            for number, scene in enumerate(scenes):
                try:
                    values += self._plan_clip(scene, context.rng(number))
                except (BadData, OSError) as error:
                    raise placed(scene.where, error) from None
            self.plan = plan_sample(self._clips, values, self._added, self._outputs, context.batch)
        except BaseException:
            self.close()
            raise

    def _open(self, request: ClipRequest, *, on_host: bool) -> dict[str, Decoder]:
        shown, runtime = {field.key for field in request.fields}, self._context.runtime
        decoders = {}
        for key, media in request.media.items():
            try:
                if self._open_cached and key in shown and media.key is not None:
                    decoder, hit = self._open_cached(media, runtime, on_host)
                    self.cache_hits.append(hit)
                else:
                    decoder = media.open(runtime)
            except (BadData, OSError) as error:
                raise placed(request.place_of(key), error) from None
            self._decoders.append(decoder)
            decoders[key] = decoder
            if decoder.info.warning:
                self.warnings.append(decoder.info.warning)
        return decoders

    def _plan_clip(self, request: ClipRequest, rng: np.random.Generator) -> list[Value]:
        """Plan a scene, and give its sound. It draws the frames, and then each view's steps."""
        context, scene = self._context, self._outputs.of(request.fields, request.transforms)
        decoders = self._open(request, on_host=scene.functions)
        infos = {key: decoder.info for key, decoder in decoders.items()}
        frames = request.choose(infos, rng, context.random)
        sounds = []
        for name, sound in request.sounds.items():
            wave, *length = sound_values(name, *sound.read(frames, context.runtime), scene.crops)
            sounds.append(wave)
            self._added += length
        pictures = {
            field.key: FieldPictures(
                field, decoders[field.key], frames, scene.functions, self.handover, request.where
            )
            for field in request.fields
            if not field.paired
        }
        clips = [self._draw(output, request, frames, pictures, rng) for output in scene.outputs]
        for each in pictures.values():
            self.chosen += (chosen for chosen in each.chosen if chosen.views)
        for clip in clips if scene.functions else ():
            check_in_step(clip, request)
        self._clips += clips
        for field in request.fields[1:]:
            if field.paired:
                self._pair(field, request, decoders[field.key], clips, rng)
        if self._outputs.with_params and (fixed := [c for c in clips if not c.varies]):
            self._added[:0] = params(scene, fixed)
        for follower in request.followers:
            rows = follower.read(frames.shown, infos.get("rgb") or infos["flow"])
            for clip in clips:
                self._added += follow(follower, rows, clip)
        return sounds

    def _draw(
        self,
        output: Output,
        request: ClipRequest,
        frames: FramePlan,
        pictures: dict[str, FieldPictures],
        rng: np.random.Generator,
    ) -> ClipPlan:
        if not output.fields:
            return ClipPlan(output, frames, [])
        recipe, views = output.recipe, []
        for _ in range(output.repeats or 1):
            read = [pictures[f.key].through(recipe.functions, rng) for f in output.fields]
            drawn = []
            for number in range(len(frames.shown)):
                held = read[0].clip(number) if recipe.has_late_lambda else None
                drawn += recipe.draw(*read[0].size, rng, held, frames.shown.shape[1])
            for field, chosen in zip(output.fields, read, strict=True):
                for shown in pictures[field.key].shown_by(drawn, chosen):
                    self._read_by.append((field.name, shown))
            views += drawn
        for view in views if request.mirrored else ():
            view.mirror()
        first = pictures[output.fields[0].key]
        return ClipPlan(output, frames, views, request.still, first.source_size, first.stored_size)

    def _pair(
        self,
        field: PixelField,
        request: ClipRequest,
        decoder: Decoder,
        clips: list[ClipPlan],
        rng: np.random.Generator,
    ) -> None:
        """Plan a picture that is `like=` the scene's, in every output that shows that."""
        place, numbers = request.place_of(field.key), clips[0].frames.pictures[field.key]
        where = f"{request.where}: {place}" if request.where else place
        try:
            chosen = Chosen(decoder, numbers.ravel().tolist(), self.handover, where)
            first = own_view(field, request.own_steps.get(field.key, ()), chosen.size, rng)
        except (BadData, OSError) as error:
            raise placed(place, error) from None
        self.chosen.append(chosen)
        for clip in clips:
            for shown in (pair for pair in clip.output.pairs if pair.key == field.key):
                paired = paired_clip(clip, shown, chosen.size, chosen.selection.size, first)
                self._clips.append(paired)
                self._read_by += [(shown.name, chosen)] * (clip.output.repeats or 1)
                chosen.views += paired.views

    @property
    def may_wait(self) -> bool:
        """Whether further samples can be planned before it is decoded."""
        undecoded = self.arena is None and bool(self.chosen)
        return undecoded and all(chosen.selection.may_wait for chosen in self.chosen)

    def own_values(self) -> None:
        """Copy its values, since a data set may fill the same arrays for its next sample."""
        if not self._owns_values:
            values, self._owns_values = self.plan.values, True
            values.update({name: array.copy() for name, array in values.items()})

    def decode(self, arena: _native.Arena, *, may_defer: bool = False) -> None:
        """Decode what the views read. With `may_defer`, a lone JPEG is left for `decode_deferred`.

        Such a sample may be decoded again, should that refuse the file.
        """
        self.arena = arena
        arena.clear()
        # An arena has one region, and a deferred JPEG is decoded with the last that was set.
        arena.may_defer = may_defer and len(self.chosen) == 1
        try:
            for chosen in self.chosen:
                chosen.decode(arena)
        finally:
            self.close()

    def seal(self, row: int) -> Launch | None:
        """Make the arena a plan that draws this row of the batch. None if there are no pixels."""
        if self.arena is None or not self.chosen:
            return None
        pictures: dict[str, list[int]] = {}
        for name, chosen in self._read_by:
            pictures.setdefault(name, []).extend(chosen.pictures)
        views, jobs, launch = kernel_tables(self.plan, pictures, row)
        self.arena.seal(views, jobs)
        return launch

    def close(self) -> None:
        while self._decoders:
            self._decoders.pop().close()
