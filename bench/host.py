"""Gives a contender a process of its own, so that its imports, threads and CPU time are its own."""

import ctypes
import gc
import importlib
import math
import multiprocessing
from collections.abc import Callable, Generator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from typing import Any, Self

import numpy as np

from bench import meter
from bench.workloads import Batch, Job, Setup, UnsupportedError

_WARM_UP_BATCHES = 2


class Host:
    """Runs one module's `stream(setup)`. Every call returns with the contender at rest."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.shutdown()

    def start(self, setup: Setup, *, noting: bool = False) -> Batch:
        """Starts and warms up the stream, and returns a batch of it in host memory."""
        return self._call(_start, self._module, setup, noting)

    def measure(self, seconds: float, most_clips: float = math.inf) -> meter.Reading:
        return self._call(_measure, seconds, most_clips)

    def noted(self, more_batches: int = 0) -> list[Job]:
        """All the clips that were taken since the warm-up, if it was started `noting` them."""
        return self._call(_noted_after, more_batches)

    def stop(self) -> None:
        self._call(_stop)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self._process.submit(function, *arguments).result()


# The rest runs in the contender's process.

_running: list[tuple[Setup, Generator[Batch, None, None]]] = []
_noted: list[Job] = []


def _noting(batches: Generator[Batch, None, None]) -> Generator[Batch, None, None]:
    with closing(batches):
        for batch in batches:
            _noted.extend(jobs := list(batch.jobs))
            yield Batch(batch.pixels, jobs)


def _noted_after(batches: int) -> list[Job]:
    for _ in range(batches):
        next(_running[-1][1])
    meter.settle()
    return _noted


def _start(module: str, setup: Setup, noting: bool) -> Batch:
    try:
        stream = importlib.import_module(module).stream
    except (ImportError, OSError, RuntimeError) as error:
        if isinstance(error, ModuleNotFoundError):
            raise UnsupportedError(f"{error.name} is not installed") from None
        first_line = str(error).partition("\n")[0]
        raise UnsupportedError(f"cannot be imported: {first_line}") from None
    batches = _noting(stream(setup)) if noting else stream(setup)
    _running.append((setup, batches))
    for _ in range(_WARM_UP_BATCHES - 1):
        next(batches)
    batch = next(batches)
    copy = Batch(_to_host(batch.pixels), list(batch.jobs))
    _noted.clear()
    meter.settle()
    return copy


def _measure(seconds: float, most_clips: float) -> meter.Reading:
    setup, batches = _running[-1]
    if setup.device == "cpu":
        return meter.measure(batches, seconds, most_clips)
    import torch

    return meter.measure_drained(batches, seconds, torch.cuda.synchronize)


def _stop() -> None:
    while _running:
        _running.pop()[1].close()
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # or this workload's memory would count against the next
    meter.settle()


def _to_host(pixels: Any) -> np.ndarray:
    if not isinstance(pixels, np.ndarray):
        import torch

        torch.cuda.synchronize()
        pixels = torch.from_dlpack(pixels).cpu().numpy()
    return pixels.copy(order="K")
