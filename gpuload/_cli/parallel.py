"""One function over many files, in processes that may crash or hang without ending the run."""

import pickle
import socket
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import zmq

from gpuload._base import cores
from gpuload._base.errors import describe
from gpuload._server.fork_server import ForkServer
from gpuload._server.pool import Assignment, WorkerPool
from gpuload._worker.pipe import Pipe

Result = TypeVar("Result")
Heartbeat = Callable[[], None]

_TICK_S = 0.05


@dataclass(frozen=True)
class Failure:
    cause: str


def _serve(work: Callable[[int, Heartbeat], Any], connection: socket.socket) -> None:
    pipe, last_beat = Pipe(connection, int), 0.0

    def beat() -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _TICK_S:
            last_beat = time.monotonic()
            pipe.send(None)

    with suppress(ConnectionError):
        for number in pipe:
            try:
                result = work(number, beat)
            except Exception as error:
                result = Failure(describe(error))
            pipe.send(pickle.dumps(result))


def for_each(
    work: Callable[[int, Heartbeat], Result], count: int, workers: int | None, timeout_s: float
) -> Iterator[tuple[int, Result | Failure]]:
    """`work(number, beat)` for each number below `count`, in the order in which they finish.

    Work that goes `timeout_s` without calling `beat` has failed.
    """
    todo, results = deque(range(count)), deque[tuple[int, Any]]()

    def lost(number: int, what: str | None) -> None:
        if what is None:
            todo.appendleft(number)
        else:
            results.append((number, Failure(f"the process that read it {what}")))

    def next_assignment() -> Assignment | None:
        if not todo:
            return None
        number = todo.popleft()
        return Assignment(
            number, lambda data: results.append((number, pickle.loads(data))), partial(lost, number)
        )

    with closing(ForkServer(partial(_serve, work))) as fork_server:
        size, poller = min(workers or cores.usable_cores(), count), zmq.Poller()
        too_slow = f"made no progress for {timeout_s:g} s; see --timeout"
        with closing(WorkerPool(fork_server, size, bytes, poller, timeout_s, too_slow)) as pool:
            while count:
                pool.fill(next_assignment)
                for descriptor, _ in poller.poll(int(_TICK_S * 1000)):
                    pool.read(descriptor)
                pool.check()
                while results:
                    count -= 1
                    yield results.popleft()
