"""The workers: handing out tasks, and replacing a worker that dies, stops or hangs."""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import zmq

from gpuload._base.errors import LoaderError
from gpuload._base.processes import ProcessWatch, Stopwatch, describe_exit
from gpuload._server.fork_server import ForkServer
from gpuload._worker.tasks import Pipe, Reply, Task

# A second task waits in the worker's socket, so that it never idles between two.
_TASKS_A_WORKER = 2
_STOPPED_S = 1.0
_IDLE_DEATHS = 20


@dataclass(frozen=True)
class Assignment:
    """Exactly one of the two is called. `lost` gets the cause if the task may be to blame."""

    task: Task
    finished: Callable[[Reply], None]
    lost: Callable[[str | None], None]


class _Worker:
    def __init__(self, fork_server: ForkServer) -> None:
        pid, connection = fork_server.start_worker()
        self.process = ProcessWatch(pid)
        self.pipe = Pipe(connection, Reply)
        self.descriptor = connection.fileno()
        self.assignments: deque[Assignment] = deque()
        self.running = Stopwatch()  # of the first assignment
        self.stopped = Stopwatch()


class Pool:
    """`replaced` is told about each replacement, in words."""

    def __init__(
        self,
        fork_server: ForkServer,
        size: int,
        timeout_s: float,
        poller: zmq.Poller,
        replaced: Callable[[str], None],
    ) -> None:
        self._fork_server = fork_server
        self._timeout_s = timeout_s
        self._poller = poller
        self._replaced = replaced
        self._idle_deaths = 0
        self._workers: dict[int, _Worker] = {}
        # Queues of workers by their number of tasks. Dicts keep the order and remove at once.
        self._by_load: list[dict[_Worker, None]] = [{} for _ in range(_TASKS_A_WORKER + 1)]
        for _ in range(size):
            self._start()

    def _start(self) -> None:
        worker = _Worker(self._fork_server)
        self._workers[worker.descriptor] = worker
        self._by_load[0][worker] = None
        self._poller.register(worker.descriptor, zmq.POLLIN)

    def _move(self, worker: _Worker, old_load: int) -> None:
        del self._by_load[old_load][worker]
        self._by_load[len(worker.assignments)][worker] = None

    def fill(self, next_assignment: Callable[[], Assignment | None]) -> None:
        """The least busy worker goes first, and among those the one that answered last."""
        for load in range(_TASKS_A_WORKER):
            while self._by_load[load]:
                assignment = next_assignment()
                if assignment is None:
                    return
                worker = next(reversed(self._by_load[load]))
                if load == 0:
                    worker.running.restart()
                worker.assignments.append(assignment)
                self._move(worker, load)
                with suppress(ConnectionError):  # the death shows as the end of its socket
                    worker.pipe.send(assignment.task)

    def read(self, descriptor: int) -> None:
        worker = self._workers[descriptor]
        try:
            replies = worker.pipe.receive()
        except ConnectionError:
            self._replace(worker)
            return
        for reply in replies:
            self._idle_deaths = 0
            assignment = worker.assignments.popleft()
            self._move(worker, len(worker.assignments) + 1)
            worker.running.restart()
            assignment.finished(reply)

    def check(self) -> None:
        """Call this a few times a second."""
        for worker in list(self._workers.values()):
            running_s = worker.running.read() if worker.assignments else 0
            if running_s < 0.2 or not worker.process.stopped():
                worker.stopped.restart()
            if worker.stopped.read() > _STOPPED_S:
                self._replace(worker, "was stopped", to_blame=False)
            elif running_s > self._timeout_s:
                self._replace(worker, f"took longer than timeout={self._timeout_s:g} s")

    def _replace(self, worker: _Worker, what: str | None = None, *, to_blame: bool = True) -> None:
        self._poller.unregister(worker.descriptor)
        del self._workers[worker.descriptor], self._by_load[len(worker.assignments)][worker]
        code = self._fork_server.end_worker(worker.process.pid)
        worker.pipe.socket.close()
        what = what or describe_exit(code)
        self._idle_deaths += not worker.assignments
        if self._idle_deaths > _IDLE_DEATHS + len(self._workers):
            raise LoaderError(f"workers keep dying before they get any work; the last one {what}")
        self._start()
        self._replaced(f"decode worker {worker.process.pid} {what}, and was replaced")
        while worker.assignments:
            assignment = worker.assignments.pop()
            was_running = to_blame and not worker.assignments
            assignment.lost(f"its worker {what}" if was_running else None)
