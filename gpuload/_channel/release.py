"""Giving back a dropped batch's memory once the GPU has finished with it.

A release puts an event behind the work of every stream that used the batch, and a thread waits for
them. Finalisers start it, on any thread, so nothing here takes a lock. What cannot be settled at
the drop is postponed, and every open reader tries it again whenever it is asked for a batch.
"""

import _thread
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpuload._devices import cuda_driver
from gpuload._devices.cuda_driver import LEGACY_STREAM, PER_THREAD_STREAM, Context, CudaError, Event
from gpuload._devices.cuda_memory import DeviceSpan

open_readers: set[int] = set()  # their ids
_postponed: "dict[Release, None]" = {}  # a set, in order
os.register_at_fork(after_in_child=_postponed.clear)


class StreamRef(NamedTuple):
    handle: int
    owner: Any = None  # the framework's object, which keeps the stream alive
    gpu: int | None = None  # if known; a default stream has the same handle on every GPU


@dataclass
class StreamUse:
    """`handle` is None for a stream that may have been destroyed. Its work goes on, but a real
    driver crashes on its handle, so the release waits for all of `context` instead."""

    context: Context
    handle: int | None
    owner: Any = None  # the framework's object, which keeps the stream alive

    def is_capturing(self) -> bool:
        with suppress(CudaError), self.context.current():
            return cuda_driver.is_capturing(self.handle or LEGACY_STREAM)
        return False


@dataclass(eq=False)
class Release:
    """It keeps `memory` alive until it has called `done`. `conditions` must all hold by then.

    Each of `uses` is exchanged for an event as soon as it can be, since a stream need not outlive
    the drop. It may be started again, even meanwhile, and then calls `done` again.
    """

    memory: object
    done: Callable[[], None]
    uses: dict[tuple[int, int], StreamUse] = field(default_factory=dict)
    conditions: list[Callable[[], bool]] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    current_stream: Callable[[], StreamRef] | None = None  # the framework's, asked at the drop

    def add_use(self, stream: StreamRef, *, borrowed: bool = False) -> None:
        assert isinstance(self.memory, DeviceSpan)
        context, handle = self.memory.context, stream.handle
        # The release may run on another thread, but the legacy stream waits for every thread's own.
        if handle in (0, PER_THREAD_STREAM):
            handle = LEGACY_STREAM
        if stream.gpu is None and handle != LEGACY_STREAM:
            context = context.of_stream(handle)
        elif stream.gpu is not None and stream.gpu != context.ordinal:
            context = Context(stream.gpu)
        use = self.uses.setdefault((int(context.handle), handle), StreamUse(context, None))
        if handle == LEGACY_STREAM or not borrowed:
            use.handle = handle
        if use.owner is None:
            use.owner = stream.owner

    def start(self, *, between_batches: bool = False) -> None:
        # With no reader open nothing refills the memory, and freeing it waits for the GPU.
        if not self._attempt(between_batches) and open_readers:
            _postponed[self] = None
        else:
            _postponed.pop(self, None)

    def _attempt(self, between_batches: bool) -> bool:
        for key, use in list(self.uses.items()):
            if use.is_capturing():
                continue  # an event recorded now would become part of the trainer's graph
            # Marking a context breaks a capture on any of its streams, and a batch may well be
            # dropped inside one.
            if self._mark_stream(use) or (between_batches and self._mark_context(use.context)):
                self.uses.pop(key, None)
        if self.uses or not all(holds() for holds in self.conditions):
            return False
        if not self.events:
            self.done()
            return True
        try:
            # A short thread for each wait, so a stalled stream holds back its own slot alone.
            _thread.start_new_thread(self._wait, ())
        except RuntimeError:
            return False
        return True

    def _mark_stream(self, use: StreamUse) -> bool:
        if use.handle is None:
            return False
        try:
            event = Event(use.context)
            with use.context.current():
                event.record(use.handle)
                if not event.is_complete():
                    self.events.append(event)
        except CudaError:
            use.handle = None
        return use.handle is not None

    def _mark_context(self, context: Context) -> bool:
        try:
            self.events.append(context.event_after_all_work())
        except CudaError as error:
            # Otherwise even waiting for the context has failed: it is broken, and runs nothing.
            return not error.code.startswith("STREAM_CAPTURE")
        return True

    def _wait(self) -> None:
        for event in self.events:
            with suppress(CudaError):  # no work runs on a broken context
                event.wait()
        self.done()


def retry_postponed(*, between_batches: bool) -> bool:
    """Whether some are still postponed."""
    for release in list(_postponed):
        release.start(between_batches=between_batches)
    return bool(_postponed)
