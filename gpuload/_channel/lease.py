"""A trainer's hold on a slot. It ends when the last view of the batch dies."""

import os
import sys
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from gpuload._channel.release import Release, StreamUse
from gpuload._devices.cuda_driver import LEGACY_STREAM, PER_THREAD_STREAM, Context
from gpuload._devices.cuda_memory import DeviceSpan
from gpuload._devices.host_memory import HostMemory

_on_device: "weakref.WeakValueDictionary[int, Lease]" = weakref.WeakValueDictionary()


class StreamRef(NamedTuple):
    handle: int
    owner: Any = None  # the framework's object, which keeps the stream alive
    gpu: int | None = None  # if known; a default stream has the same handle on every GPU


class Lease:
    """Views keep it alive, and it keeps the memory alive, also after the loader has closed.

    `dropped` is called when the last view dies, and `released` once the GPU has also finished the
    work queued by then on every stream known to use the batch. Both may run on any thread.
    """

    def __init__(
        self,
        memory: HostMemory | DeviceSpan,
        dropped: Callable[[], None] = lambda: None,
        released: Callable[[], None] = lambda: None,
    ) -> None:
        self.memory = memory
        self._dropped = dropped
        self._release = Release(memory, released)
        self._pid = os.getpid()
        self._current_stream: Callable[[], StreamRef] | None = None
        if isinstance(memory, DeviceSpan):
            _on_device[memory.address] = self

    def use_on(self, stream: StreamRef, *, borrowed: bool = False) -> None:
        """Count a stream as a user. It stays valid until the drop, or if `borrowed`, only now."""
        assert isinstance(self.memory, DeviceSpan)
        context, handle = self.memory.context, stream.handle
        # The release may run on another thread, but the legacy stream waits for every thread's own.
        if handle in (0, PER_THREAD_STREAM):
            handle = LEGACY_STREAM
        if stream.gpu is None and handle != LEGACY_STREAM:
            context = context.of_stream(handle)
        elif stream.gpu is not None and stream.gpu != context.ordinal:
            context = Context(stream.gpu)
        use = self._release.uses.setdefault((int(context.handle), handle), StreamUse(context, None))
        if handle == LEGACY_STREAM or not borrowed:
            use.handle = handle
        if use.owner is None:
            use.owner = stream.owner

    def follow(self, current_stream: Callable[[], StreamRef]) -> None:
        """Count the framework's current stream as a user, now and again at the release."""
        self._current_stream = current_stream
        self.use_on(current_stream())

    def hold_until(self, condition: Callable[[], bool]) -> None:
        """For a reader whose streams are out of reach. The condition is polled."""
        self._release.conditions.append(condition)

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if finalizing() or os.getpid() != self._pid:
            return
        self._dropped()
        if self._current_stream is not None:
            self.use_on(self._current_stream())
        self._release.start()


def lease_at(address: int) -> Lease | None:
    """The live lease whose device memory holds `address`."""
    for reference in _on_device.valuerefs():
        lease = reference()
        if lease and 0 <= address - lease.memory.address < lease.memory.nbytes:
            return lease
    return None
