"""One function over many files, in processes that may crash or hang without ending the run."""

import os
import pickle
import select
import socket
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from gpuload._base import cores, reporting
from gpuload._base.errors import LoaderError, LoaderWarning, StoreError, describe
from gpuload._base.processes import die_with_parent
from gpuload._io.remote import client
from gpuload._io.remote.volume import RemoteVolume
from gpuload._server.fork_server import ForkServer
from gpuload._server.pool import Assignment, WorkerPool
from gpuload._worker.pipe import Pipe

Result = TypeVar("Result")

_TICK_S = 0.05


@dataclass(frozen=True)
class Failure:
    cause: str


def _serve(work: Callable[[int], Any], connection: socket.socket) -> None:
    pipe = Pipe(connection, int)
    with suppress(ConnectionError):
        for number in pipe:
            reporting.begin_task(partial(pipe.send, None), _TICK_S)
            try:
                result = work(number)
            except StoreError as error:
                result = error
            except Exception as error:
                result = Failure(describe(error))
            pipe.send(pickle.dumps((result, reporting.take_notices())))


def for_each(
    work: Callable[[int], Result], count: int, workers: int | None, timeout_s: float
) -> Iterator[tuple[int, Result | Failure]]:
    """`work(number)` for each number below `count`, in the order in which they finish.

    Work that goes `timeout_s` without a `reporting.beat` has failed.
    """
    todo, results = deque(range(count)), deque[tuple[int, Any]]()
    warned: set[str] = set()

    def finished(number: int, data: bytes) -> None:
        result, notices = pickle.loads(data)
        if isinstance(result, StoreError):  # No file is to blame.
            raise result
        results.append((number, result))
        for text in notices:
            if text not in warned:
                warned.add(text)
                warnings.warn(text, LoaderWarning, stacklevel=1)

    def lost(number: int, what: str | None) -> None:
        if what is None:
            todo.appendleft(number)
        else:
            results.append((number, Failure(f"the process that read it {what}")))

    def next_assignment() -> Assignment | None:
        if not todo:
            return None
        number = todo.popleft()
        return Assignment(number, partial(finished, number), partial(lost, number))

    with closing(ForkServer(partial(_serve, work))) as fork_server, select.epoll() as poller:
        size = min(workers or cores.usable_cores(), count)
        too_slow = f"made no progress for {timeout_s:g} s; see --timeout"
        with closing(WorkerPool(fork_server, size, bytes, poller, timeout_s, too_slow)) as pool:
            while count:
                pool.fill(next_assignment)
                for descriptor, _ in poller.poll(_TICK_S):
                    pool.read(descriptor)
                pool.check()
                while results:
                    count -= 1
                    yield results.popleft()


def for_another(parent: int) -> None:
    """`for_each` for a process that must not fork: pickles on standard input, and on output."""
    die_with_parent(parent)
    warnings.simplefilter("ignore", LoaderWarning)  # The loader will have the same notices.
    with open(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # Whatever a library prints is not a result.
        arguments = pickle.load(sys.stdin.buffer)
        if RemoteVolume.unpickled:
            client.use(client.Fetcher(patient=True))
            client.current().start()
        try:
            for number, result in for_each(*arguments):
                pickle.dump((number, None if isinstance(result, Failure) else result), results)
                results.flush()
        except LoaderError as error:
            pickle.dump(error, results)
