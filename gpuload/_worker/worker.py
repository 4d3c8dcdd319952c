"""A decode worker: it loads samples and puts them where it is told. It never touches CUDA."""

import socket
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np

from gpuload import _native
from gpuload._base.errors import BadData, describe
from gpuload._channel.messages import wire_text
from gpuload._plan.order import sample_rng
from gpuload._server.settings import Work
from gpuload._sources.files.storage import Footage
from gpuload._sources.samples import Fetched, Samples, collates
from gpuload._worker.cache import FootageCache
from gpuload._worker.cache_store import DEVICE, HOST
from gpuload._worker.placing import Placer
from gpuload._worker.sample import Sample
from gpuload._worker.tasks import (
    Again,
    Failed,
    NeedsRoom,
    Outcome,
    Pipe,
    Reply,
    Row,
    Task,
)

_PICTURES_AT_ONCE = 4  # as many as the JPEG decoder has tracks

Load = Callable[[int, Sample], None]


class Worker:
    def __init__(self, work: Work, cache: FootageCache | None = None) -> None:
        self._work = work
        self._cache = cache
        self._arenas = [_native.Arena() for _ in range(_PICTURES_AT_ONCE)]
        self._placer = Placer(cache.store.planes[HOST].array if cache else None)
        self._counters: dict[str, float] = defaultdict(float)
        # The last sample that found no room, which is likely to be asked for again.
        self._unplaced: tuple[object, Sample] | None = None

    def serve(self, connection: socket.socket) -> None:
        pipe = Pipe(connection, Task)
        with suppress(ConnectionError):
            while True:
                for task in pipe.receive():
                    pipe.send(self.run(task))

    def run(self, task: Task) -> Reply:
        self._placer.enter(task.era)
        self._counters = defaultdict(float)
        if collates(source := self._work.source):
            return Reply(self._collated(source, task), self._counters)
        return Reply(
            self._outcomes(task, [(item, source._load) for item in task.items]), self._counters
        )

    def _outcomes(self, task: Task, rows: Sequence[tuple[Row, Load]]) -> list[Outcome]:
        """Samples of one JPEG each wait for a few more, to be decoded together."""
        outcomes: dict[Row, Outcome] = {}
        waiting: list[tuple[Row, Load, Sample]] = []
        for item, load in rows:
            sample = self._loaded(task, item, load, self._arenas[len(waiting)], len(rows) > 1)
            if isinstance(sample, Sample) and sample.arena.has_deferred:
                waiting.append((item, load, sample))
            else:
                outcomes[item] = self._placed(task, item, load, sample)
            if waiting and (len(waiting) == len(self._arenas) or item is rows[-1][0]):
                outcomes.update(self._together(task, waiting))
                waiting.clear()
        return [outcomes[item] for item, _ in rows]

    def _together(
        self, task: Task, waiting: Sequence[tuple[Row, Load, Sample]]
    ) -> Iterator[tuple[Row, Outcome]]:
        started = time.perf_counter()
        decoded = _native.decode_deferred([sample.arena for *_, sample in waiting])
        self._counters["decode_s"] += time.perf_counter() - started
        for (item, load, sample), is_whole in zip(waiting, decoded, strict=True):
            whole = sample if is_whole else self._loaded(task, item, load, sample.arena, False)
            yield item, self._placed(task, item, load, whole)

    def _loaded(
        self, task: Task, item: Row, load: Load, arena: _native.Arena, may_defer: bool
    ) -> Sample | Failed:
        unplaced, self._unplaced = self._unplaced, None
        if unplaced and unplaced[0] == _identity(task, item, load):
            return unplaced[1]
        started = time.perf_counter()
        arena.may_defer = may_defer
        arena.may_borrow = not task.on_gpu and self._cache is None
        try:
            return self._load(task, item, load, arena)
        except Exception as error:
            return _failure(error)
        finally:
            self._counters["decode_s"] += time.perf_counter() - started

    def _placed(self, task: Task, item: Row, load: Load, sample: Sample | Failed) -> Outcome:
        if isinstance(sample, Failed):
            return sample
        started = time.perf_counter()
        try:
            outcome = self._placer.place(sample, task, item[0])
        except Exception as error:
            return _failure(error)
        if isinstance(outcome, NeedsRoom):
            self._unplaced = _identity(task, item, load), sample
        self._counters["render_s"] += time.perf_counter() - started
        return outcome

    def _collated(self, source: Samples, task: Task) -> list[Outcome]:
        """All rows are loaded, or none. Fewer rows than the batch has are only tried."""
        started = time.perf_counter()
        fetched: list[Fetched | Failed] = []
        for _, index, repeat, _ in task.items:
            try:
                fetched.append(
                    source._fetch(index, sample_rng(task.seed, task.epoch, index, repeat))
                )
            except Exception as error:
                fetched.append(_failure(error))
        good = [each for each in fetched if not isinstance(each, Failed)]
        try:
            fields = source._collated(good) if len(good) == task.rows else None
        except Exception as error:
            return [_failure(error, "the collate function failed on its batch: ")] * task.rows
        self._counters["decode_s"] += time.perf_counter() - started
        if fields is None:
            task = msgspec.structs.replace(task, target=None)
        outcomes: list[Outcome] = []
        for item, each in zip(task.items, fetched, strict=True):
            if isinstance(each, Failed):
                outcomes.append(each)
            else:
                outcomes += self._outcomes(
                    task, [(item, partial(source._add_collated, each, fields or {}))]
                )
        if fields is None or any(isinstance(outcome, Failed) for outcome in outcomes):
            return [outcome if isinstance(outcome, Failed) else Again() for outcome in outcomes]
        return outcomes

    def _load(self, task: Task, item: Row, load: Load, arena: _native.Arena) -> Sample:
        work, (_, index, repeat, valid) = self._work, item
        rng = partial(sample_rng, task.seed, task.epoch, index, repeat)
        random = work.ordering.is_random
        sample = Sample(arena, work.recipe, rng, random, task.seed, task.epoch, task.padding)
        if work.ordering.arrangement is not None:
            sample.progress = task.progress
        if self._cache is not None:
            reach = None if work.recipe.functions else DEVICE if task.on_gpu else HOST
            sample.cached = partial(_lookup, self._cache, reach, sample.cache_hits)
        load(index, sample)
        sample.add("index", np.asarray(index, np.int64), "small")
        sample.add("valid", np.asarray(valid), "small")
        sample.fields.sort(key=lambda field: (field.kind != "pixels", field.name))
        return sample


def _identity(task: Task, item: Row, load: Load) -> object:
    """All that a loaded sample depends on."""
    return task.seed, task.epoch, item[1:], task.on_gpu, task.padding, load


def _lookup(
    cache: FootageCache,
    reach: int | None,
    hits: list[bool],
    index: int,
    modality: str,
    opener: Callable[[], Footage],
) -> Footage:
    footage, hit = cache.lookup(index, modality, opener, reach=reach)
    hits.append(hit)
    return footage


def _failure(error: Exception, context: str = "") -> Failed:
    trace = "" if isinstance(error, BadData) else traceback.format_exc()
    return Failed(wire_text(context + describe(error))[:2000], wire_text(trace)[-8000:])
