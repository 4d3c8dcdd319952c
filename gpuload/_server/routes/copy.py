"""On the CPU with several trainers: the workers render once, and threads copy to each slot."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from gpuload._channel.mailbox import Mailbox
from gpuload._channel.slot_writer import RemoteSlot
from gpuload._devices.host_memory import HostMemory
from gpuload._server.routes.route import BatchBuffer, BufferSize, Counters, Route
from gpuload._worker.tasks import Target

_COPY_THREADS = 4
_PIECE_BYTES = 16 << 20


@dataclass(eq=False)
class _Buffer(BatchBuffer):
    memory: HostMemory


class CopyRoute(Route):
    """`_free` belongs to the loop's thread. One thread takes the copies in order, shares each out
    to the others, and posts its end back to the loop."""

    buffers = 1

    def __init__(self, mailbox: Mailbox[Callable[[], None]]) -> None:
        self._mailbox = mailbox
        self._free: list[_Buffer] = []
        self._in_order = ThreadPoolExecutor(1)
        self._pieces = ThreadPoolExecutor(_COPY_THREADS)

    def acquire(self, size: BufferSize) -> BatchBuffer:
        while self._free:
            buffer = self._free.pop()
            if buffer.memory.nbytes >= size.batch_bytes:
                return buffer
        memory = HostMemory.create(size.batch_bytes, "batch")
        return _Buffer(Target(memory.handle), memory)

    def copy(
        self, buffer: BatchBuffer, slot: RemoteSlot, nbytes: int, done: Callable[[Counters], None]
    ) -> None:
        assert isinstance(buffer, _Buffer) and isinstance(slot.memory, HostMemory)
        source, target = buffer.memory.array[:nbytes], slot.memory.array[:nbytes]

        def piece(start: int) -> None:
            np.copyto(target[start : start + _PIECE_BYTES], source[start : start + _PIECE_BYTES])

        def whole() -> None:
            list(self._pieces.map(piece, range(0, nbytes, _PIECE_BYTES)))
            self._mailbox.post(lambda: done({}))

        self._in_order.submit(whole)

    def release(self, buffer: BatchBuffer) -> None:
        assert isinstance(buffer, _Buffer)
        self._free.append(buffer)
