"""Following all the work that a context has queued, on streams that nobody has named too.

The driver's calls for that invalidate any graph capture in the context, and it has no call that
tells whether there is one. So captures that can be seen to begin are announced here.
"""

import threading
import weakref
from collections.abc import Callable
from functools import partial

from gpuload._base.errors import LoaderError
from gpuload._base.threads import start_thread
from gpuload._devices.cuda_driver import Context, CudaError, Event, call

_START_S = 1.0

_fencing = threading.Lock()  # It is held during those calls, so that no capture begins meanwhile.
_captures: weakref.WeakSet[object] = weakref.WeakSet()


def capture_begins(graph: object) -> None:
    """No fence is made from now until `capture_ends`. A finaliser must not call this."""
    with _fencing:
        _captures.add(graph)


def capture_ends(graph: object) -> None:
    _captures.discard(graph)


def fence(
    context: Context,
    passed: Callable[[Event | None], None],
    failed: Callable[[LoaderError], None],
) -> None:
    """Call `passed` with an event behind all the work, or with None once that work is done.

    It does not wait for the GPU. Neither function is called if this is no moment for a fence, and
    both may be called on another thread.
    """
    if _fencing.locked():
        return
    with _fencing:
        if _captures:
            return
        try:
            event = Event(context)
            context.call("cuCtxRecordEvent", context.handle, event.handle)
        except (CudaError, RuntimeError) as error:  # Drivers before CUDA 12.5 lack the call.
            if _broke_capture(error, failed):
                return
        else:
            return passed(event)
    calling = threading.Event()
    start_thread("fence", partial(_synchronize, context, calling.set, passed, failed), failed)
    calling.wait(_START_S)  # The caller may begin a capture as soon as this returns.


def _synchronize(
    context: Context,
    calling: Callable[[], None],
    passed: Callable[[None], None],
    failed: Callable[[LoaderError], None],
) -> None:
    try:
        with _fencing, context.current():
            calling()
            if _captures:
                return
            call("cuCtxSynchronize")
    except CudaError as error:  # For any other cause the context is broken, and runs nothing.
        if _broke_capture(error, failed):
            return
    finally:
        calling()
    passed(None)


def _broke_capture(error: Exception, failed: Callable[[LoaderError], None]) -> bool:
    if broke := isinstance(error, CudaError) and error.code.startswith("STREAM_CAPTURE"):
        failed(
            LoaderError(
                "a batch was asked for while a stream that gpuload does not know was capturing a "
                "CUDA graph, and that capture is now invalid; ask outside the capture, name the "
                "stream with gpuload.record_stream, or pass copy=True"
            )
        )
    return broke
