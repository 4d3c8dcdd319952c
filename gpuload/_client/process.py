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
from gpuload._base.processes import ProcessWatch, Stopwatch, describe_exit
from gpuload._client.health import LoaderLost
from gpuload._server.settings import DRAIN_S, Settings

# A fresh interpreter with the trainer's import path. It never runs the trainer's `__main__`.
_BOOTSTRAP = (
    "import sys; parent, startup, last_words, address, *sys.path[:] = sys.argv[1:]; "
    "from gpuload._server.main import main; "
    "main(int(parent), int(startup), int(last_words), address)"
)
# The workers are the parallelism; thread pools inside them would only fight over the cores.
_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Or glibc hands a decoder's frame buffers back after every clip, and faults them in again.
_KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(256 << 20), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
_GRACE_S = 1.0
_STOPPED_S = 1.0
_PERMANENT = 2


class LoaderProcess:
    """The kernel kills it when the thread that started it ends, so a thread is kept for that."""

    def __init__(self, settings: Settings, work: bytes, address: str) -> None:
        self._ended = threading.Event()
        self._code = 0
        self._cause = ""
        self._owner = os.getpid()
        may_use_gpu = settings.gpu is not None or (settings.service and settings.service.uses_gpu)
        self._grace_s = _GRACE_S + (DRAIN_S if may_use_gpu else 0)
        started: queue.SimpleQueue[int | OSError] = queue.SimpleQueue()
        arguments = pickle.dumps(settings), work, address, started
        threading.Thread(
            target=self._keep, args=arguments, name="gpuload-keeper", daemon=True
        ).start()
        pid = started.get()
        if isinstance(pid, OSError):
            raise LoaderError(f"the loader process cannot be started: {pid}")
        self.pid = pid
        self._watch = ProcessWatch(pid)
        self._stopped = Stopwatch()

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

    def check(self) -> None:
        """Raises if it has ended or stands still. Call this a few times a second."""
        if self._ended.is_set():
            raise self.error()
        if not self._watch.stopped():
            self._stopped.restart()
        elif self._stopped.read() > _STOPPED_S:
            self.stop(gently=False)
            raise LoaderLost("the loader process was stopped")

    def error(self) -> LoaderError:
        """Why it ended: `LoaderLost` unless a restart would not help."""
        if self._code == _PERMANENT and self._cause:
            return LoaderError(self._cause)
        what = f"failed ({self._cause})" if self._cause else describe_exit(self._code)
        return LoaderLost(f"the loader process {what}")

    def stop(self, *, gently: bool = True) -> None:
        """On return it has exited, and so has closed every slot."""
        if os.getpid() != self._owner or self._ended.is_set():
            return
        if gently:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)
                os.kill(self.pid, signal.SIGCONT)
        if not (gently and self._ended.wait(self._grace_s)):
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
