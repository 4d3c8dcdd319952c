"""One life of a private loader process, with the slots that it writes to."""

import os

from gpuload._base.errors import LoaderError
from gpuload._base.processes import ProcessWatch, Stopwatch
from gpuload._channel import messages as m
from gpuload._channel.link import Link, private_address
from gpuload._channel.reader import Delivery, Reader, RingSize
from gpuload._channel.reader_thread import WriterLost
from gpuload._client.process import LoaderProcess
from gpuload._devices.cuda_driver import Context
from gpuload._plan.order import Position
from gpuload._server.settings import Settings

_STOPPED_S = 1.0
_PING_S = 0.5
# However short `timeout` is, imports, a CUDA context and pinning may each take a while.
_LEAST_PATIENCE_S = 15.0
_START_PATIENCE_S = 300.0


class LoaderLost(LoaderError):
    """The loader process is gone, and a new one may well succeed."""


class Session:
    """A restart makes a new session with new slots, so a torn one is never seen again."""

    def __init__(
        self, settings: Settings, work: bytes, context: Context | None, size: RingSize
    ) -> None:
        self.owner = os.getpid()
        self.stands_at: tuple[int, Position] | None = None  # seed and position of the next batch
        self._patience_s = max(settings.timeout_s, _LEAST_PATIENCE_S)
        self._welcomed = False
        self._heard = 0
        self._silent, self._stopped, self._pinged = Stopwatch(), Stopwatch(), Stopwatch()
        link = Link(private_address(), bind=True)
        self.reader = Reader(link, context, size, m.Hello(0, None, None), settings.timeout_s)
        try:
            self.process = LoaderProcess(settings, work, link.address)
        except BaseException:
            self.reader.close(writer_gone=True)
            raise
        self._watch = ProcessWatch(self.process.pid)

    def receive(self) -> Delivery | m.BatchFailed | m.Welcome | m.Restarted:
        for watch in (self._silent, self._stopped, self._pinged):
            watch.restart()
        while True:
            try:
                arrival = self.reader.receive()
            except WriterLost:
                raise self._lost() from None
            if isinstance(arrival, m.Goodbye):
                raise LoaderError(arrival.error or "the loader process left")
            if arrival is not None:
                self._welcomed |= isinstance(arrival, m.Welcome)
                return arrival
            self._check_health()

    def _check_health(self) -> None:
        if self.process.has_ended:
            raise self._lost()
        if not self._watch.stopped():
            self._stopped.restart()
        if self.reader.heard != self._heard:
            self._heard = self.reader.heard
            self._silent.restart()
        if self._stopped.read() > _STOPPED_S:
            raise LoaderLost("the loader process was stopped")
        patience_s = (
            self._patience_s if self._welcomed else max(self._patience_s, _START_PATIENCE_S)
        )
        if self._silent.read() > patience_s:
            raise LoaderLost(f"the loader process did not answer for {patience_s:g} s")
        if self._pinged.read() > _PING_S:
            self._pinged.restart()
            self.reader.send(m.Ping())

    def _lost(self) -> LoaderError:
        self.process.stop()
        return (LoaderError if self.process.gave_up else LoaderLost)(self.process.cause)

    def close(self, *, gently: bool = True) -> None:
        self.reader.send(m.Goodbye())
        self.process.stop(gently=gently)
        self.reader.close(writer_gone=True)
