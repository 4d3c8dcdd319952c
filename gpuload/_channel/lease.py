"""A trainer's hold on a slot. It ends when the last view of the batch dies."""

import _thread
import os
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpuload._devices import cuda_driver
from gpuload._devices.cuda_driver import CudaError, Event
from gpuload._devices.cuda_memory import DeviceMemory
from gpuload._devices.host_memory import HostMemory

# A stream's handle, and the framework's object that keeps it alive.
StreamRef = tuple[int, Any]

_on_device: "weakref.WeakValueDictionary[int, Lease]" = weakref.WeakValueDictionary()
_postponed: deque[tuple[DeviceMemory, dict[int, Any], Callable[[], None]]] = deque()


class Lease:
    """Views keep it alive, and it keeps the memory alive, also after the loader has closed.

    `dropped` is called when the last view dies, and `released` once the GPU has also finished the
    work queued by then on every stream known to use the batch. Both may run on any thread.
    """

    def __init__(
        self,
        memory: HostMemory | DeviceMemory,
        dropped: Callable[[], None] = lambda: None,
        released: Callable[[], None] = lambda: None,
    ) -> None:
        self.memory = memory
        self._dropped = dropped
        self._released = released
        self._pid = os.getpid()
        self._streams: dict[int, Any] = {}
        self._current_stream: Callable[[], StreamRef] | None = None
        if isinstance(memory, DeviceMemory):
            _on_device[memory.address] = self

    def use_on(self, stream: StreamRef) -> None:
        handle, owner = stream
        handle = handle or cuda_driver.LEGACY_STREAM
        if self._streams.get(handle) is None:
            self._streams[handle] = owner

    def follow(self, current_stream: Callable[[], StreamRef]) -> None:
        """Count the framework's current stream as a user, now and again at the release."""
        self._current_stream = current_stream
        self.use_on(current_stream())

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if finalizing() or os.getpid() != self._pid:
            return
        self._dropped()
        if isinstance(self.memory, HostMemory):
            self._released()
            return
        if self._current_stream is not None:
            self.use_on(self._current_stream())
        _release_after(self.memory, self._streams, self._released)


def _release_after(
    memory: DeviceMemory, streams: dict[int, Any], released: Callable[[], None]
) -> None:
    events = []
    try:
        with memory.context.current():
            # An event recorded now would become part of the trainer's graph.
            if any(cuda_driver.is_capturing(stream) for stream in streams):
                _postponed.append((memory, streams, released))
                return
            for stream in streams:
                event = Event(memory.context)
                event.record(stream)
                if not event.is_complete():
                    events.append(event)
    except CudaError:
        pass  # no work runs on a broken context or a destroyed stream
    if not events:
        released()
        return
    # One short thread for each wait, so that a stalled stream holds back its own slot alone.
    # `threading` would take locks, which a finaliser must not.
    with suppress(RuntimeError):  # the interpreter is shutting down
        _thread.start_new_thread(_wait, (events, memory, released))


def _wait(events: list[Event], keep: DeviceMemory, released: Callable[[], None]) -> None:
    for event in events:
        with suppress(CudaError):
            event.wait()
    released()


def release_postponed() -> None:
    """Try again the releases that fell inside a CUDA graph capture."""
    with suppress(IndexError):  # another thread took the last one
        for _ in range(len(_postponed)):
            _release_after(*_postponed.popleft())


def lease_at(address: int) -> Lease | None:
    """The live lease whose device memory holds `address`."""
    for reference in _on_device.valuerefs():
        lease = reference()
        if lease and 0 <= address - lease.memory.address < lease.memory.nbytes:
            return lease
    return None
