"""The CUDA route. Three streams let the stages of successive batches overlap.

staging (pinned) --upload--> lane.plans --kernel--> lane.batch --copy--> the trainer's slot
"""

import queue
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gpuload._base.processes import Stopwatch
from gpuload._channel.mailbox import Mailbox
from gpuload._channel.outlet import RemoteSlot
from gpuload._devices.cuda_driver import Context, CudaError, Event, Stream, call
from gpuload._devices.cuda_kernels import Kernels, Launch
from gpuload._devices.cuda_memory import DeviceMemory, PinnedMemory, copy_on_device
from gpuload._devices.host_memory import HostMemory
from gpuload._plan.layout import Layout, align
from gpuload._server.device_cache import DeviceCache
from gpuload._server.route import Berth, Counters, Room, Route
from gpuload._server.tasks import Loaded, Target

_STAGES = 3


class _Lane:
    """The loader's own device buffers for one batch, and the events between its stages."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._memory: dict[str, DeviceMemory] = {}
        self.upload_began, self.uploaded, self.kernel_began, self.rendered = (
            Event(context, timed=True) for _ in range(4)
        )
        self.uploaded_bytes: int | None = None  # until it has been reported
        self.batch = 0

    def memory(self, name: str, nbytes: int) -> int:
        if name not in self._memory or self._memory[name].nbytes < nbytes:
            self._memory.pop(name, None)
            self._memory[name] = DeviceMemory(self._context, nbytes)
        return self._memory[name].address


@dataclass(eq=False)
class _Staging(Berth):
    pinned: PinnedMemory
    room: Room
    lane: _Lane | None = None


class CudaRoute(Route):
    on_gpu = True
    buffers = 1

    def __init__(
        self,
        context: Context,
        rows: int,
        depth: int,
        mailbox: Mailbox[Callable[[], None]],
        cache: DeviceCache | None,
    ) -> None:
        self._cache = cache
        self._context = context
        self._rows = rows
        self._mailbox = mailbox
        self._kernels = Kernels(context)
        self._upload, self._kernel, self._copy = (Stream(context) for _ in range(_STAGES))
        self._lanes = [_Lane(context) for _ in range(min(_STAGES, depth + 1))]
        self._stagings: list[_Staging] = []
        self._copies = 0
        self._stalled = Stopwatch()
        self._awaited: queue.SimpleQueue[tuple[Event, Callable[[], None]] | None] = (
            queue.SimpleQueue()
        )
        threading.Thread(target=self._await_copies, name="gpuload-copies", daemon=True).start()

    def acquire(self, room: Room) -> Berth:
        while self._stagings:
            staging = self._stagings.pop()
            if staging.room[1:] == room[1:]:
                return staging
        plans_at, stride = align(room.array_bytes), align(max(room.plan_bytes, 1))
        memory = HostMemory.create(plans_at + self._rows * stride, "staging")
        return _Staging(
            Target(memory.handle, plans_at, stride), PinnedMemory(self._context, memory), room
        )

    def prepare(self, berth: Berth, layout: Layout, rows: Sequence[Loaded]) -> bool:
        assert isinstance(berth, _Staging)
        if not self._lanes:
            return False
        lane = berth.lane = self._lanes.pop()
        lane.batch = lane.memory("batch", layout.nbytes)
        plans = lane.memory("plans", len(rows) * berth.target.plan_stride)
        cache = self._cache.memory.address if self._cache else 0
        cached_bytes = self._cache.catch_up() if self._cache else 0
        with self._context.current():
            lane.uploaded_bytes = cached_bytes + self._queue_upload(
                berth, lane, plans, layout, rows
            )
            self._kernel.wait_for(lane.uploaded)
            lane.kernel_began.record(self._kernel.handle)
            if jobs := max(row.jobs for row in rows):
                launch = Launch(len(rows), jobs, *rows[0].size, any(row.needs_mean for row in rows))
                stride = berth.target.plan_stride
                self._kernels.render(launch, plans, stride, cache, lane.batch, self._kernel.handle)
            lane.rendered.record(self._kernel.handle)
        return True

    def _queue_upload(
        self, staging: _Staging, lane: _Lane, plans: int, layout: Layout, rows: Sequence[Loaded]
    ) -> int:
        host, target = staging.pinned.address, staging.target
        pieces = [(lane.batch, host, layout.array_bytes)]
        for number, row in enumerate(rows):
            offset = number * target.plan_stride
            pieces.append((plans + offset, host + target.plans_at + offset, row.plan_bytes))
        lane.upload_began.record(self._upload.handle)
        for device, source, nbytes in pieces:
            if nbytes:
                call("cuMemcpyHtoDAsync", device, source, nbytes, self._upload.handle)
        lane.uploaded.record(self._upload.handle)
        return sum(piece[2] for piece in pieces)

    def copy(
        self, berth: Berth, slot: RemoteSlot, nbytes: int, done: Callable[[Counters], None]
    ) -> None:
        assert isinstance(berth, _Staging) and berth.lane is not None
        lane, stream = berth.lane, self._copy.handle
        began, copied = (Event(self._context, timed=True) for _ in range(2))
        with self._context.current():
            self._copy.wait_for(lane.rendered)
            began.record(stream)
            if nbytes and isinstance(slot.memory, HostMemory):
                call("cuMemcpyDtoHAsync", slot.pin(self._context), lane.batch, nbytes, stream)
            elif nbytes and not isinstance(slot.memory, HostMemory):
                copy_on_device(slot.memory, 0, lane.batch, self._context, nbytes, stream)
            copied.record(stream)
        if not self._copies:
            self._stalled.restart()
        self._copies += 1
        self._awaited.put((copied, partial(self._copied, lane, began, copied, done)))

    def _await_copies(self) -> None:
        while awaited := self._awaited.get():
            event, then = awaited
            try:
                event.wait()
            except CudaError as error:
                then = partial(_raise, error)
            self._mailbox.post(then)

    def _copied(
        self, lane: _Lane, began: Event, copied: Event, done: Callable[[Counters], None]
    ) -> None:
        self._copies -= 1
        self._stalled.restart()
        counters = {"copy_s": copied.seconds_since(began)}
        if lane.uploaded_bytes is not None:
            counters["uploaded_bytes"], lane.uploaded_bytes = lane.uploaded_bytes, None
            counters["upload_s"] = lane.uploaded.seconds_since(lane.upload_began)
            counters["kernel_s"] = lane.rendered.seconds_since(lane.kernel_began)
        done(counters)

    def release(self, berth: Berth) -> None:
        assert isinstance(berth, _Staging)
        if berth.lane is not None:
            berth.lane.rendered.wait()  # only a batch that was never copied can still be running
            self._lanes.append(berth.lane)
            berth.lane = None
        self._stagings.append(berth)

    def stalled_s(self) -> float:
        return self._stalled.read() if self._copies else 0.0

    def close(self) -> None:
        self._awaited.put(None)
        self._copy.drain()


def _raise(error: Exception) -> None:
    raise error
