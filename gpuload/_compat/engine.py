"""The process that decodes and renders for `fun_load`.

It is a fresh interpreter, because a process forked from a trainer that has initialised CUDA
cannot use CUDA.
"""

import math
import os
import signal
import socket
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import NoReturn

import numpy as np
import zmq

from gpuload._base.errors import LoaderError, LoaderWarning, SampleError, describe
from gpuload._base.processes import die_with_parent
from gpuload._channel.mailbox import Mailbox
from gpuload._channel.messages import BadSample, wire_text
from gpuload._channel.slot_writer import RemoteSlot
from gpuload._compat.messages import Answer, Clip, Open, Order, Prepare, Setup
from gpuload._compat.source import RequestedClips
from gpuload._devices.choice import DeviceRequest
from gpuload._devices.cuda_driver import Context, CudaError
from gpuload._devices.cuda_memory import CudaHandle, ImportedMemory
from gpuload._plan.layout import layout_of
from gpuload._plan.order import Epoch, Ordering
from gpuload._server.batch import Batch
from gpuload._server.fork_server import ForkServer
from gpuload._server.pool import Assignment, Pool
from gpuload._server.routes.cuda import CudaRoute
from gpuload._server.routes.route import BufferSize, Counters
from gpuload._server.settings import Work
from gpuload._worker.tasks import NeedsRoom, Pipe, Reply
from gpuload._worker.worker import Worker

_TICK_MS = 100
_GPU_PATIENCE_S = 30.0


class Engine:
    """One batch at a time: `prepare` uploads it, and `copy` renders it and fills the trainer's
    buffer."""

    _batch: Batch
    _slot: RemoteSlot

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._nbytes = 4 * math.prod(setup.shape)
        self._source = source = RequestedClips(setup)
        work = Work(source, source.recipe, Ordering(len(source), seed=0, shuffle=False))
        fork_server = ForkServer(lambda connection: Worker(work).serve(connection))
        self._context = Context(DeviceRequest("cuda", setup.gpu).gpu(None))
        self._mailbox: Mailbox[Callable[[], None]] = Mailbox()
        self._route = CudaRoute(self._context, len(source), self._mailbox, None, has_pixels=True)
        self._poller = zmq.Poller()
        self._poller.register(self._mailbox.descriptor, zmq.POLLIN)
        workers = min(setup.workers, len(source))
        warn = partial(warnings.warn, category=LoaderWarning)
        self._pool = Pool(fork_server, workers, setup.timeout_s, self._poller, warn)
        self._room: BufferSize | None = None
        self._batches = 0

    def open(self, ipc: bytes) -> None:
        handle = CudaHandle(self._context.uuid, ipc, self._nbytes)
        try:
            self._slot = RemoteSlot(0, ImportedMemory(self._context, handle))
        except CudaError as error:
            raise LoaderError(
                f"the trainer's buffer cannot be opened on GPU {self._setup.gpu} ({error}); it "
                "must be an allocation of its own, on the GPU that config['gpu'] names"
            ) from None

    def prepare(self, clips: list[Clip]) -> None:
        self._source.request(clips)
        self._batches += 1
        epoch = Epoch(0, self._batches, np.arange(len(self._source)))
        batch = self._batch = Batch(self._source, epoch, 0, epoch.items(0, len(epoch)), False)
        while not batch.is_settled:
            if self._room and not batch.running and (batch.cramped or batch.berth is None):
                if batch.berth is not None:
                    self._route.release(batch.berth)
                batch.start_over()
                batch.berth = self._route.acquire(self._room)
            self._pool.fill(self._next_assignment)
            self._wait()
        layout = batch.conclude()
        if isinstance(layout, BadSample):
            place = layout.index // self._source.rows_a_clip
            raise SampleError(os.fsdecode(layout.path), place, layout.cause)
        self._route.prepare(batch.berth, layout, batch.rows())

    def copy(self) -> None:
        """Exactly the batch's bytes: what follows them in the allocation is the trainer's."""
        done: list[Counters] = []
        self._route.copy(self._batch.berth, self._slot, self._nbytes, done.append)
        patience_s = max(self._setup.timeout_s, _GPU_PATIENCE_S)
        while not done:
            if self._route.stalled_s() > patience_s:
                raise CudaError(f"the GPU did not finish a batch in {patience_s:g} s")
            self._wait()
        self._route.release(self._batch.berth)

    def close(self) -> None:
        self._route.close()

    def _wait(self) -> None:
        for descriptor, _ in self._poller.poll(_TICK_MS):
            if descriptor == self._mailbox.descriptor:
                for callback in self._mailbox.collect():
                    callback()
            else:
                self._pool.read(descriptor)
        self._pool.check()

    def _next_assignment(self) -> Assignment | None:
        batch = self._batch
        if not batch.has_work:
            return None
        rows = batch.take(1)
        task = batch.task(rows, on_gpu=True)
        return Assignment(task, partial(self._finished, rows), partial(batch.lose, rows))

    def _finished(self, rows: list[int], reply: Reply) -> None:
        for outcome in reply.outcomes:
            if isinstance(outcome, NeedsRoom):
                layout = layout_of(outcome.fields, len(self._source))
                needed = BufferSize(layout.nbytes, layout.array_bytes, outcome.plan_bytes)
                self._room = max(needed, self._room or needed)
        self._batch.finish(rows, reply.outcomes)


def _leave(*_: object) -> NoReturn:
    raise LoaderError("the loader process was told to end")


def _obey(pipe: Pipe[Order], at_the_end: ExitStack) -> NoReturn:
    while True:
        for order in pipe.receive():
            if isinstance(order, Setup):
                engine = at_the_end.enter_context(closing(Engine(order)))
                signal.signal(signal.SIGTERM, _leave)  # not sooner, or the workers would inherit it
            elif isinstance(order, Prepare):
                engine.prepare(order.clips)
            elif isinstance(order, Open):
                engine.open(order.handle)
                pipe.send(Answer())
            else:
                engine.copy()
                pipe.send(Answer())


def main(parent: int, descriptor: int) -> NoReturn:
    die_with_parent(parent)
    pipe: Pipe[Order] = Pipe(socket.socket(fileno=descriptor), Order)  # type: ignore[arg-type]
    try:
        with ExitStack() as at_the_end:
            _obey(pipe, at_the_end)
    except SampleError as error:
        answer = Answer(wire_text(error.cause), (os.fsencode(error.path), error.index))
    except Exception as error:
        answer = Answer(wire_text(describe(error)))
    with suppress(ConnectionError):
        pipe.send(answer)
    os._exit(1)
