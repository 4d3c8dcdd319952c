"""Changes that tests make inside a loader process, by way of `OnArrival`."""

import os
import sys
import time

import standin

from gpuload._channel.slot_writer import SlotWriter
from gpuload._devices.cuda_driver import Event
from gpuload._devices.cuda_memory import DeviceMemory, PinnedMemory
from gpuload._server.batch import Batch
from gpuload._server.nvdec.switch import Switch
from gpuload._server.routes.cuda import CudaRoute


def leave_out(wait):
    """Leave out one wait of the CUDA route."""
    prepare = CudaRoute.prepare

    def sabotaged(route, *arguments):
        # An earlier batch's plan is wrong but safe to run; the poison in a new buffer is not.
        is_used = all(buffer._memory for buffer in route._free_inputs)
        if wait == "kernel waits for upload" and route._rendered and is_used:
            route._turn_stream.wait_for = _nothing
        return prepare(route, *arguments)

    CudaRoute.prepare = sabotaged
    Event.seconds_since = lambda event, start: 0.0  # it fails for an unfinished event
    if wait == "copy_finished waits for copy":
        Event.wait = _nothing


def _nothing(event):
    pass


def break_events():
    Event.wait = lambda event: 1 / 0


def note_allocations(path):
    """After each copy, write down how many device allocations the process holds."""
    finish = CudaRoute._copied

    def noted(route, *arguments):
        with open(path, "a") as file:
            print(standin.live()["allocations"], file=file)
        finish(route, *arguments)

    CudaRoute._copied = noted


def note_buffers(path):
    """Write down each slot that arrives, and all pinned and device memory that is made."""

    def noting(owner, name, describe):
        original = getattr(owner, name)

        def noted(*arguments):
            original(*arguments)
            if line := describe(*arguments):
                with open(path, "a") as file:
                    print(line, file=file)

        setattr(owner, name, noted)

    noting(SlotWriter, "handle", lambda _, m: hasattr(m, "memory") and f"slot {m.memory.nbytes}")
    for kind in (DeviceMemory, PinnedMemory):
        noting(kind, "__init__", lambda made, *_: f"memory {made.nbytes}")


def lose_nvrtc():
    sys.modules["cuda.bindings.nvrtc"] = None


def hang_once(marker):
    """The first loader process to conclude its fifth batch sleeps there for good."""
    conclude = Batch.conclude

    def hanging(batch):
        if batch.position.offset >= 12 and not os.path.exists(marker):
            os.mkdir(marker)
            time.sleep(1000)
        return conclude(batch)

    Batch.conclude = hanging


def engines_until(path):
    """Have "auto" want the engines from the start, and drop them once a file exists."""
    Switch.is_on = property(lambda _: not os.path.exists(path), lambda *_: None)
