"""A decode worker: it loads samples and puts them where it is told. It never touches CUDA."""

import socket
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
import numpy as np
from numpy.typing import NDArray

from gpuload import _native
from gpuload._base.errors import BadData, describe
from gpuload._channel.messages import wire_text
from gpuload._devices.host_memory import HostHandle, HostMemory
from gpuload._plan.layout import Layout, encode_fields, layout_of
from gpuload._plan.order import sample_rng
from gpuload._server.cache import FootageCache
from gpuload._server.cache_store import DEVICE, HOST
from gpuload._server.settings import Work
from gpuload._server.tasks import (
    Again,
    Failed,
    Loaded,
    NeedsRoom,
    Outcome,
    Pipe,
    Reply,
    Row,
    Target,
    Task,
)
from gpuload._sources.footage import Footage
from gpuload._sources.mapped import Fetched, Samples, collates
from gpuload._sources.sample import Sample

_PLAN_HEADROOM = 1.1

Load = Callable[[int, Sample], None]


class Worker:
    def __init__(self, work: Work, cache: FootageCache | None = None) -> None:
        self._work = work
        self._cache = cache
        self._hits: list[bool] = []  # for each modality of the latest sample
        self._arena = _native.Arena()
        self._opened: dict[HostHandle, HostMemory] = {}
        self._era = 0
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
        if task.era != self._era:
            self._era = task.era
            self._opened.clear()
        self._counters = defaultdict(float)
        if collates(source := self._work.source):
            return Reply(self._collated(source, task), self._counters)
        outcomes = [self._outcome(task, item, source._load) for item in task.items]
        return Reply(outcomes, self._counters)

    def _outcome(self, task: Task, item: Row, load: Load) -> Outcome:
        key = task.seed, task.epoch, item[1:], task.on_gpu, task.padding, load
        unplaced, self._unplaced = self._unplaced, None
        started = time.perf_counter()
        try:
            sample = (
                unplaced[1] if unplaced and unplaced[0] == key else self._load(task, item, load)
            )
            loaded = time.perf_counter()
            outcome = self._place(sample, task, item[0])
        except Exception as error:
            return _failure(error)
        if isinstance(outcome, NeedsRoom):
            self._unplaced = key, sample
        self._counters["decode_s"] += loaded - started
        self._counters["render_s"] += time.perf_counter() - loaded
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
        outcomes = [
            each
            if isinstance(each, Failed)
            else self._outcome(task, item, partial(source._add_collated, each, fields or {}))
            for item, each in zip(task.items, fetched, strict=True)
        ]
        if fields is None or any(isinstance(outcome, Failed) for outcome in outcomes):
            return [outcome if isinstance(outcome, Failed) else Again() for outcome in outcomes]
        return outcomes

    def _load(self, task: Task, item: Row, load: Load) -> Sample:
        work, (_, index, repeat, valid) = self._work, item
        rng = partial(sample_rng, task.seed, task.epoch, index, repeat)
        random = work.ordering.is_random
        sample = Sample(self._arena, work.recipe, rng, random, task.seed, task.epoch, task.padding)
        if work.ordering.arrangement is not None:
            sample.progress = task.progress
        self._hits = []
        if self._cache is not None:
            reach = None if work.recipe.functions else DEVICE if task.on_gpu else HOST
            sample.cached = partial(self._lookup, self._cache, reach)
        load(index, sample)
        sample.add("index", np.asarray(index, np.int64), "small")
        sample.add("valid", np.asarray(valid), "small")
        sample.fields.sort(key=lambda field: (field.kind != "pixels", field.name))
        return sample

    def _lookup(
        self,
        cache: FootageCache,
        reach: int | None,
        index: int,
        modality: str,
        opener: Callable[[], Footage],
    ) -> Footage:
        footage, hit = cache.lookup(index, modality, opener, reach=reach)
        self._hits.append(hit)
        return footage

    def _place(self, sample: Sample, task: Task, row: int) -> Loaded | NeedsRoom:
        fields = encode_fields(tuple(sample.fields))
        layout = layout_of(fields, task.rows)
        jobs, needs_mean = sample.seal(layout, row) if sample.shots else (0, False)
        plan = self._arena.data()[: None if jobs else 0]
        target = task.target
        if target is None or not _fits(layout, len(plan), target):
            # Room for the whole frames, since the next sample's crop may be larger.
            return NeedsRoom(
                fields, int(len(plan) / max(sample.decoded_share, 0.05) * _PLAN_HEADROOM)
            )

        memory = self._open(target.memory)
        small = []
        for field in layout.fields:
            if field.kind == "small":
                small.append(sample.values[field.name].tobytes())
            elif field.kind == "array" and (field.batch_axis is not None or row == 0):
                value = sample.values[field.name]
                np.ndarray(value.shape, value.dtype, memory, layout.row_offset(field, row))[...] = (
                    value
                )
        if target.plan_stride:
            start = target.plans_at + row * target.plan_stride
            memory[start : start + len(plan)] = plan
        elif jobs:
            _native.render(
                plan, memory, self._cache.store.planes[HOST].array if self._cache else None
            )
        size = (sample.shots[0].out_width, sample.shots[0].out_height) if jobs else (0, 0)
        warnings = [wire_text(warning) for warning in sample.warnings]
        hit = sum(self._hits) / max(len(self._hits), 1)
        return Loaded(fields, b"".join(small), len(plan), jobs, size, needs_mean, warnings, hit)

    def _open(self, handle: HostHandle) -> NDArray[np.uint8]:
        if handle not in self._opened:
            self._opened[handle] = HostMemory.open(handle, populate=True)
        return self._opened[handle].array


def _failure(error: Exception, context: str = "") -> Failed:
    trace = "" if isinstance(error, BadData) else traceback.format_exc()
    return Failed(wire_text(context + describe(error))[:2000], wire_text(trace)[-8000:])


def _fits(layout: Layout, plan_bytes: int, target: Target) -> bool:
    if target.plan_stride:
        return layout.array_bytes <= target.plans_at and plan_bytes <= target.plan_stride
    return layout.nbytes <= target.memory.nbytes
