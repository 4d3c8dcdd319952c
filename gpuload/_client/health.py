"""Waiting for a loader process while making sure that it is still there."""

from collections.abc import Callable

from gpuload._base.errors import LoaderError
from gpuload._base.processes import Stopwatch
from gpuload._channel import messages as m
from gpuload._channel.reader import Delivery, Reader

_PING_S = 0.5
# However short `timeout` is, a CUDA context, compiling and pinning may each take a while.
_LEAST_PATIENCE_S = 15.0

News = Delivery | m.BatchFailed | m.Welcome | m.Notice


class LoaderLost(LoaderError):
    """The loader process is gone, and a new one may well succeed."""


def await_news(reader: Reader, patience_s: float, check: Callable[[], None]) -> News:
    """`check` runs on every quiet tick, and raises to end the wait."""
    patience_s = max(patience_s, _LEAST_PATIENCE_S)
    silent, pinged, heard = Stopwatch(), Stopwatch(), reader.heard
    while (arrival := reader.receive()) is None:
        check()
        if reader.heard != heard:
            heard = reader.heard
            silent.restart()
        if silent.read() > patience_s:
            raise LoaderLost(f"the loader process did not answer for {patience_s:g} s")
        if pinged.read() > _PING_S:
            pinged.restart()
            reader.send(m.Ping())
    if isinstance(arrival, m.Goodbye):
        raise LoaderError(arrival.error or "the loader process has left")
    return arrival
