"""Changes that tests make inside a loader process, by way of `OnArrival`."""

import os
import time

from gpuload._devices.cuda_driver import Event, Stream
from gpuload._server.batch import Batch
from gpuload._server.cuda_route import CudaRoute


def leave_out(wait):
    """Leave out one wait of the CUDA route."""
    prepare = CudaRoute.prepare

    def sabotaged(route, *arguments):
        if wait == "kernel waits for upload":
            # An earlier batch's plan is wrong but safe to run; the poison in a new lane is not.
            is_new = route._lanes and not route._lanes[-1].batch
            route._kernel.wait_for = Stream.wait_for.__get__(route._kernel) if is_new else _nothing
        if wait == "copy waits for kernel":
            route._copy.wait_for = _nothing
        return prepare(route, *arguments)

    CudaRoute.prepare = sabotaged
    Event.seconds_since = lambda event, start: 0.0  # it fails for an unfinished event
    if wait == "copy_finished waits for copy":
        Event.wait = _nothing


def _nothing(event):
    pass


def log_rendered(path):
    """After each copy, write down how many batches have been rendered by then."""
    prepare, finish, rendered = CudaRoute.prepare, CudaRoute._copied, []

    def noted(route, berth, *arguments):
        if prepared := prepare(route, berth, *arguments):
            rendered.append(berth.lane.rendered)
        return prepared

    def logged(route, *arguments):
        with route._context.current(), open(path, "a") as file:
            print(sum(event.is_complete() for event in rendered), file=file)
        finish(route, *arguments)

    CudaRoute.prepare, CudaRoute._copied = noted, logged


def hang_once(marker):
    """The first loader process to conclude its fifth batch sleeps there for good."""
    conclude = Batch.conclude

    def hanging(batch):
        if batch.position.offset >= 12 and not os.path.exists(marker):
            os.mkdir(marker)
            time.sleep(1000)
        return conclude(batch)

    Batch.conclude = hanging
