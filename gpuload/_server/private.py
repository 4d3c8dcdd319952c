"""A loader process with one trainer: the process that started it."""

import os

from gpuload._base.errors import LoaderError
from gpuload._channel import messages as m
from gpuload._channel.outlet import Outlet, welcome_for
from gpuload._server.feed import Feed
from gpuload._server.loop import Loop
from gpuload._server.route import DirectRoute


class PrivateLoop(Loop):
    def start(self) -> None:
        self._outlet: Outlet | None = None
        self.link.send(m.Knock(os.getpid()))

    def peers(self) -> set[bytes]:
        return {b""}

    def handle(self, peer: bytes, message: m.Message) -> None:
        if isinstance(message, m.Goodbye):
            self.running = False
        elif isinstance(message, m.Ping):
            self.link.send(message)
        elif isinstance(message, m.Hello) and self._outlet is None:
            self._welcome(message)
        elif isinstance(message, m.Seek) and self._outlet:
            self._outlet.generation = message.generation
            self.feeds[0].seek(message.seed, message.position)
        elif isinstance(message, m.AddSlot | m.CalcFinished) and self._outlet:
            self._outlet.handle(message)
        else:
            raise LoaderError(f"the trainer sent {type(message).__name__} out of turn")

    def _welcome(self, hello: m.Hello) -> None:
        settings = self.settings
        context, reason = self.open_gpu(settings.gpu)
        welcome = welcome_for(hello, context, reason)
        self._outlet = Outlet(hello, self.link.send, context)
        route = self.cuda_route(context, welcome) or DirectRoute(self._outlet)
        self.feeds.append(Feed(self.work, settings, settings.sharding, route))
        self.feeds[0].dispatch.outlets.append(self._outlet)
        self.link.send(welcome)
