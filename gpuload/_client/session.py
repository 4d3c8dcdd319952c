"""One life of a private loader process, with the slots that it writes to."""

import os

from gpuload._channel import messages as m
from gpuload._channel.link import Link, private_address
from gpuload._channel.reader import Reader, RingSize
from gpuload._channel.reader_thread import WriterLost
from gpuload._client.health import News, await_news
from gpuload._client.process import LoaderProcess
from gpuload._devices.cuda_driver import Context
from gpuload._server.settings import Settings

# Importing a framework from a network file system can take minutes.
_START_PATIENCE_S = 300.0


class Session:
    """A restart makes a new session with new slots, so a torn one is never seen again."""

    def __init__(
        self, settings: Settings, work: bytes, context: Context | None, size: RingSize
    ) -> None:
        self.owner = os.getpid()
        self._timeout_s = settings.timeout_s
        self._welcomed = False
        link = Link(private_address(), bind=True)
        hello = m.Hello(rank=settings.sharding.rank)
        self.reader = Reader(link, context, size, hello, settings.timeout_s)
        try:
            self.process = LoaderProcess(settings, work, link.address)
        except BaseException:
            self.reader.close(writer_gone=True)
            raise

    def receive(self) -> News:
        patience_s = max(self._timeout_s, 0 if self._welcomed else _START_PATIENCE_S)
        try:
            news = await_news(self.reader, patience_s, self.process.check)
        except WriterLost:
            self.process.stop()
            raise self.process.error() from None
        self._welcomed |= isinstance(news, m.Welcome)
        return news

    def close(self) -> None:
        self.process.stop()
        self.reader.close(writer_gone=True)
