"""One function over many files, in processes that may crash or hang without ending the run."""

import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from gpuload._base import cores, processes
from gpuload._base.errors import describe

Result = TypeVar("Result")
Heartbeat = Callable[[], None]

_POLL_S = 0.05


@dataclass(frozen=True)
class Failure:
    cause: str


def _serve(work: Callable[[int, Heartbeat], Any], pipe: Connection, parent: int) -> None:
    processes.die_with_parent(parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    last_beat = 0.0

    def beat() -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _POLL_S:
            last_beat = time.monotonic()
            pipe.send(())

    while True:
        number = pipe.recv()
        try:
            result = work(number, beat)
        except Exception as error:
            result = Failure(describe(error))
        pipe.send((result,))


class _Worker:
    def __init__(self, work: Callable[[int, Heartbeat], Any]) -> None:
        self.pipe, far_end = multiprocessing.Pipe()
        arguments = work, far_end, os.getpid()
        self._process = multiprocessing.get_context("fork").Process(target=_serve, args=arguments)
        self._process.start()
        far_end.close()
        self._silence = processes.Stopwatch()
        self.number = 0

    def start(self, number: int) -> None:
        self.number = number
        self._silence.restart()
        self.pipe.send(number)

    def poll(self, readable: bool, timeout_s: float) -> tuple[Any, ...]:
        """The result in a tuple, which is empty until there is one. A lost worker is ended."""
        if readable:
            self._silence.restart()
            try:
                return self.pipe.recv()
            except (EOFError, OSError):
                return (Failure(f"the process that read it {processes.describe_exit(self.end())}"),)
        if self._silence.read() > timeout_s:
            self.end()
            return (Failure(f"reading it made no progress for {timeout_s:g} s; see --timeout"),)
        return ()

    def end(self) -> int:
        self._process.kill()
        self._process.join()
        self.pipe.close()
        return self._process.exitcode or 0


def for_each(
    work: Callable[[int, Heartbeat], Result], count: int, workers: int | None, timeout_s: float
) -> Iterator[tuple[int, Result | Failure]]:
    """`work(number, beat)` for each number below `count`, in the order in which they finish.

    Work that goes `timeout_s` without calling `beat` has failed.
    """
    numbers = iter(range(count))
    busy: list[_Worker] = []
    try:
        for _ in range(min(workers or cores.usable_cores(), count)):
            busy.append(_Worker(work))
            busy[-1].start(next(numbers))
        while busy:
            readable = wait([worker.pipe for worker in busy], _POLL_S)
            for worker in list(busy):
                for result in worker.poll(worker.pipe in readable, timeout_s):
                    finished, number = worker.number, next(numbers, None)
                    if number is None:
                        worker.end()
                        busy.remove(worker)
                    elif worker.pipe.closed:
                        busy.remove(worker)
                        busy.append(_Worker(work))
                        busy[-1].start(number)
                    else:
                        worker.start(number)
                    yield finished, result
    finally:
        for worker in busy:
            worker.end()
