"""One sample through the stages: open its media, plan, decode, and seal the kernel's tables."""

from collections.abc import Callable

from gpuload import _native
from gpuload._base.errors import BadData, placed
from gpuload._decode.decoder import Decoder
from gpuload._plan.fields import PixelRole, Value
from gpuload._plan.followers import follow
from gpuload._plan.frame_plan import FramePlan
from gpuload._plan.jobs import kernel_tables
from gpuload._plan.launch import Launch
from gpuload._plan.outputs import Output, Outputs
from gpuload._plan.sample_plan import ClipPlan, params, plan_sample
from gpuload._sources.request import ClipRequest, Media, SampleContext, SampleRequest
from gpuload._worker.choosing import Chosen, FieldPictures
from gpuload._worker.handover import Handover
from gpuload._worker.lambdas import check_in_step
from gpuload._worker.sounds import sound_values

# Opens the media of the named field by way of the cache, and says whether they were there.
OpenCached = Callable[[str, Media, str | None], tuple[Decoder, bool]]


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
        self.warnings: list[str] = []
        self.cache_hits: list[bool] = []
        self.unpadded: dict[str, int] = {}  # lengths that the batch must know before it loads
        self._outputs = outputs
        self._context = context
        self._open_cached = open_cached
        self._decoders: list[Decoder] = []
        self.chosen: list[Chosen] = []  # each is decoded once
        self._read_by: list[tuple[str, Chosen]] = []  # a pixel field of the batch, draw by draw
        self._clips: list[ClipPlan] = []
        self._added: list[Value] = []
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
            self.plan = plan_sample(self._clips, values, self._added, outputs, context.batch)
        except BaseException:
            self.close()
            raise

    def _open(self, request: ClipRequest) -> dict[PixelRole, Decoder]:
        names = {field.role: field.name for field in request.fields} if request.cacheable else {}
        decoders = {}
        for role, media in request.media.items():
            if self._open_cached and role in names:
                identity = request.identity(role) if request.identity else None
                decoder, hit = self._open_cached(names[role], media, identity)
                self.cache_hits.append(hit)
            else:
                decoder = media()
            self._decoders.append(decoder)
            decoders[role] = decoder
            if decoder.info.warning:
                self.warnings.append(decoder.info.warning)
        return decoders

    def _plan_clip(self, request: ClipRequest) -> list[Value]:
        """Returns its sound. The draws are the frames, then each view's Lambda and transforms."""
        context, decoders = self._context, self._open(request)
        scene = self._outputs.of(request.fields)
        infos = {role: decoder.info for role, decoder in decoders.items()}
        frames = request.frames.choose(infos, context.rng, context.random)
        sounds = []
        for name, sound in request.sounds.items():
            heard = sound_values(name, sound, frames, scene.crops, context.batch)
            if isinstance(heard, int):
                self.unpadded[name] = heard
            else:
                sounds.append(heard[0])
                self._added += heard[1:]
        if self.unpadded and request.reads_on:
            return sounds
        pictures = {
            field.role: FieldPictures(
                field, decoders[field.role], frames, scene.functions, self.handover, request.where
            )
            for field in request.fields
        }
        clips = [self._draw(output, request, frames, pictures) for output in scene.outputs]
        for each in pictures.values():
            self.chosen += (chosen for chosen in each.chosen if chosen.views)
        for clip in clips if scene.functions else ():
            check_in_step(clip, request)
        self._clips += clips
        if self._outputs.with_params:
            self._added[:0] = params(scene, clips)
        for follower in request.followers:
            leading = decoders.get("rgb") or decoders["flow"]
            rows = follower.read(frames.shown, leading.info)
            for clip in clips:
                self._added += follow(follower, rows, clip)
        return sounds

    def _draw(
        self,
        output: Output,
        request: ClipRequest,
        frames: FramePlan,
        pictures: dict[PixelRole, FieldPictures],
    ) -> ClipPlan:
        if not output.fields:
            return ClipPlan(output, frames, [])
        recipe, rng = output.recipe, self._context.rng
        views = []
        for _ in range(output.repeats or 1):
            read = [pictures[f.role].through(recipe.functions, rng) for f in output.fields]
            drawn = []
            for number in range(len(frames.shown)):
                held = read[0].clip(number) if recipe.has_late_lambda else None
                drawn += recipe.draw(*read[0].size, rng, held)
            for field, chosen in zip(output.fields, read, strict=True):
                for shown in pictures[field.role].shown_by(drawn, chosen):
                    self._read_by.append((field.name, shown))
            views += drawn
        for view in views if request.mirrored else ():
            view.mirror()
        first = pictures[output.fields[0].role]
        return ClipPlan(output, frames, views, request.still, first.source_size, first.stored_size)

    @property
    def may_wait(self) -> bool:
        """Whether further samples can be planned before it is decoded."""
        undecoded = self.arena is None and bool(self.chosen)
        return undecoded and all(chosen.selection.may_wait for chosen in self.chosen)

    def own_values(self) -> None:
        """For one that waits, since a data set may fill the same arrays for its next sample."""
        values = self.plan.values
        values.update({name: array.copy() for name, array in values.items()})

    def decode(self, arena: _native.Arena, *, may_defer: bool = False) -> None:
        """Only what the views read. With `may_defer`, a lone JPEG is left for `decode_deferred`.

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
