"""Starting the engine, giving it orders and ending it."""

import os
import socket
import subprocess
import sys
from contextlib import suppress

from gpuload._base.errors import LoaderError, SampleError
from gpuload._base.processes import describe_exit
from gpuload._client.process import _KEEP_HEAP, _ONE_THREAD
from gpuload._compat.messages import Answer, Order, Setup
from gpuload._server.settings import DRAIN_S
from gpuload._worker.tasks import Pipe

_BOOTSTRAP = (
    "import sys; parent, descriptor, *sys.path[:] = sys.argv[1:]; "
    "from gpuload._compat.engine import main; main(int(parent), int(descriptor))"
)


class EngineProcess:
    """The kernel kills it, and so its workers, when the thread that made this object ends."""

    def __init__(self, setup: Setup) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = os.getpid(), theirs.fileno(), *sys.path
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(str, arguments)],
                env=_KEEP_HEAP | dict(os.environ) | dict.fromkeys(_ONE_THREAD, "1"),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=0,  # Ctrl-C is for the trainer alone
            )
        self._pipe = Pipe(ours, Answer)
        self.tell(setup)

    def tell(self, order: Order) -> None:
        with suppress(ConnectionError):  # the next answer says why it has gone
            self._pipe.send(order)

    def ask(self, order: Order) -> None:
        """Returns when the order is done. Raises if it, or one told before it, has failed."""
        self.tell(order)
        try:
            while not (answers := self._pipe.receive()):
                pass
        except ConnectionError:
            raise LoaderError(f"the loader process {describe_exit(self._process.wait())}") from None
        for answer in answers:
            if answer.failure and answer.sample:
                raise SampleError(os.fsdecode(answer.sample[0]), answer.sample[1], answer.failure)
            if answer.failure:
                raise LoaderError(answer.failure)

    def close(self) -> None:
        """On return it has exited, so the trainer may free its buffer."""
        self._process.terminate()  # it first lets its work on the GPU finish
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(DRAIN_S + 1)
        self._process.kill()
        self._process.wait()
        self._pipe.socket.close()
