"""A trainer on the stand-in whose reads of a batch run long after it has dropped that batch."""

import ctypes
import threading

import numpy as np
from standin.calls import allocate, call, download, new_stream, use_device

from support.loading import make_loader
from support.sources import Numbers

_LATE_S = 0.15


def read_late(tell, *, gpu=0, default=False, destroy=False):
    """The index that each batch's late read found. `tell(view, stream)` precedes the read."""
    use_device(gpu)
    source = Numbers()
    found, latches = allocate(4 * len(source)), call("cuMemHostAlloc", 4 * len(source), 0)
    opened = (ctypes.c_uint32 * len(source)).from_address(latches)
    opened[:] = [0] * len(source)
    # Each epoch starts elsewhere, so that a slot is never refilled with what it held.
    order = lambda epoch: np.roll(range(len(source)), 5 * epoch)  # noqa: E731
    with make_loader(source, device="cuda:0", order=order) as loader:
        for number, batch in enumerate(loader):
            stream = 0 if default else new_stream()
            tell(batch["data"], stream)
            call("cuStreamWaitValue32", stream, latches + 4 * number, 1, 0)
            call("cuMemcpyDtoDAsync", found + 4 * number, batch["data"]._address, 4, stream)
            if destroy:
                call("cuStreamDestroy", stream)
            threading.Timer(_LATE_S, opened.__setitem__, (number, 1)).start()
        call("cuCtxSynchronize")
    indices = np.frombuffer(download(found, 4 * len(source)), np.int32).tolist()
    use_device(0)
    return indices
