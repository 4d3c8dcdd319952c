"""Times a stream of batches, with the CPU time of this process and all its descendants."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.workloads import Batch

_POLL_S = 0.025
_QUIET_POLLS = 3
_SETTLE_TIMEOUT_S = 60


@dataclass(frozen=True)
class Reading:
    clips_per_s: float
    cpu_ms_per_clip: float
    memory_mb: float  # The proportional set size of the whole tree, with its queues full.


def measure(batches: Iterator[Batch], seconds: float, most_clips: float = math.inf) -> Reading:
    """Takes batches for about `seconds`, from a full prefetch queue back to a full one.

    Between those two resting states a loader makes exactly as many clips as were taken,
    however deep it prefetches, which gives the CPU time per clip. Some of that work is done
    after the last batch was taken, while the workers wind down; it would be wrong to count it
    as free, or to charge for the idle cores. So the rate is that of the window alone, with the
    clips credited to it in proportion to the CPU time that was spent inside it.
    """
    settle()
    before = _cpu_seconds()
    clips, wall_s = _take(batches, seconds, most_clips)
    own = time.thread_time()
    window_cpu_s = _cpu_seconds() - before
    settle()
    total_cpu_s = _cpu_seconds() - before - (time.thread_time() - own)
    made_in_window = clips * min(window_cpu_s / total_cpu_s, 1.0)
    return Reading(made_in_window / wall_s, 1000 * total_cpu_s / clips, _memory_mb())


def measure_drained(batches: Iterator[Batch], seconds: float, wait: Callable[[], None]) -> Reading:
    """Empties the prefetch queue, then counts batches for about `seconds`.

    This is for loaders that work on a GPU, where CPU time is no measure of progress.
    `wait` returns when the device has finished.
    """
    _take(batches, seconds / 3)
    wait()
    before, start = _cpu_seconds(), time.perf_counter()
    clips, _ = _take(batches, seconds)
    wait()
    wall_s, cpu_s = time.perf_counter() - start, _cpu_seconds() - before
    settle()
    return Reading(clips / wall_s, 1000 * cpu_s / clips, _memory_mb())


def settle() -> None:
    """Returns once no other thread in the tree has been found at work for a while."""
    deadline = time.monotonic() + _SETTLE_TIMEOUT_S
    tree, quiet = _tree(), 0
    while quiet < _QUIET_POLLS:
        if time.monotonic() > deadline:
            raise TimeoutError(f"still busy {_SETTLE_TIMEOUT_S} s after its last batch was taken")
        time.sleep(_POLL_S)
        quiet = 0 if any(_is_busy(process) for process in tree) else quiet + 1


def _take(
    batches: Iterator[Batch], seconds: float, most_clips: float = math.inf
) -> tuple[int, float]:
    clips, start = 0, time.perf_counter()
    while True:
        clips += len(next(batches).pixels)
        if (elapsed := time.perf_counter() - start) >= seconds or clips >= most_clips:
            return clips, elapsed


def _tree() -> list[psutil.Process]:
    root = psutil.Process()
    return [root, *root.children(recursive=True)]


def _cpu_seconds() -> float:
    total = 0.0
    for process in _tree():
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total


def _memory_mb() -> float:
    total = 0
    for process in _tree():
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e6


def _is_busy(process: psutil.Process) -> bool:
    """Whether a thread is running, waiting for a core or waiting for the disk."""
    this_thread = str(threading.get_native_id())
    with suppress(FileNotFoundError, ProcessLookupError):
        return any(
            (task / "stat").read_text().rpartition(")")[2].split()[0] in "RD"
            for task in Path(f"/proc/{process.pid}/task").iterdir()
            if task.name != this_thread
        )
    return process.is_running()  # A thread ended under our eyes.
