"""Starting and ending the loader process."""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from gpuload._base.errors import LoaderError
from gpuload._base.processes import describe_exit
from gpuload._server.settings import Settings

# A fresh interpreter with the trainer's import path. It never runs the trainer's `__main__`.
_BOOTSTRAP = (
    "import sys; parent, startup, last_words, address, *sys.path[:] = sys.argv[1:]; "
    "from gpuload._server.main import main; "
    "main(int(parent), int(startup), int(last_words), address)"
)
# The workers are the parallelism; thread pools inside them would only fight over the cores.
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# glibc would otherwise hand a decoder's frame buffers back after every clip, and fault them in again.
_KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(256 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
_GRACE_S = 1.0
_PERMANENT = 2


class LoaderProcess:
    """The kernel kills it when the thread that started it ends, so a thread is kept for that."""

    def __init__(self, settings: Settings, work: bytes, address: str) -> None:
        self._ended = threading.Event()
        self._code = 0
        self._cause = ""
        self._owner = os.getpid()
        started: queue.SimpleQueue[int | OSError] = queue.SimpleQueue()
        arguments = pickle.dumps(settings), work, address, started
        threading.Thread(
            target=self._keep, args=arguments, name="gpuload-keeper", daemon=True
        ).start()
        pid = started.get()
        if isinstance(pid, OSError):
            raise LoaderError(f"the loader process cannot be started: {pid}")
        self.pid = pid

    def _keep(
        self,
        settings: bytes,
        work: bytes,
        address: str,
        started: "queue.SimpleQueue[int | OSError]",
    ) -> None:
        try:
            with open(os.memfd_create("gpuload-last-words"), "r+b") as last_words:
                process = _spawn(settings + work, last_words.fileno(), address)
                started.put(process.pid)
                self._code = process.wait()
                last_words.seek(0)
                self._cause = last_words.read().decode()
        except OSError as error:
            started.put(error)
        finally:
            self._ended.set()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    @property
    def gave_up(self) -> bool:
        """Whether it ended over something that a restart would not mend."""
        return self._code == _PERMANENT and bool(self._cause)

    @property
    def cause(self) -> str:
        if self.gave_up:
            return self._cause
        return f"the loader process {f'failed ({self._cause})' if self._cause else describe_exit(self._code)}"

    def stop(self, *, gently: bool = True) -> None:
        """On return it has exited, and so has closed every slot."""
        if os.getpid() != self._owner or self.has_ended:
            return
        if gently:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
                os.kill(self.pid, signal.SIGCONT)
        if not (gently and self._ended.wait(_GRACE_S)):
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._ended.wait(10 * _GRACE_S)


def _spawn(pickles: bytes, last_words: int, address: str) -> "subprocess.Popen[bytes]":
    with open(os.memfd_create("gpuload-startup"), "wb") as startup:
        startup.write(pickles)
        startup.flush()
        numbers = os.getpid(), startup.fileno(), last_words
        return subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, *map(str, numbers), address, *map(str, sys.path)],
            env=_KEEP_HEAP | dict(os.environ) | dict.fromkeys(_ONE_THREAD, "1"),
            stdin=subprocess.DEVNULL,
            pass_fds=numbers[1:],
            process_group=0,  # Ctrl-C is for the trainer alone
        )
