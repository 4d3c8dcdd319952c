"""A loader process with one trainer: the process that started it."""

from gpuload._base.errors import LoaderError
from gpuload._channel import messages as m
from gpuload._channel.outlet import Outlet, welcome_for
from gpuload._plan.order import Position
from gpuload._server.cuda_route import CudaRoute
from gpuload._server.feed import Feed
from gpuload._server.loop import Loop
from gpuload._server.route import DirectRoute, Route


class PrivateLoop(Loop):
    _outlet: Outlet | None = None

    def handle(self, peer: bytes, message: m.Message) -> None:
        if isinstance(message, m.Goodbye):
            self.running = False
        elif isinstance(message, m.Ping):
            self.link.send(message)
        elif isinstance(message, m.Hello) and self._outlet is None:
            self._welcome(message)
        elif isinstance(message, m.Seek) and self._outlet:
            self._outlet.generation = message.generation
            self.feeds[0].seek(message.seed, Position(message.epoch, message.offset))
        elif isinstance(message, m.AddSlot | m.CalcFinished) and self._outlet:
            self._outlet.handle(message)
        else:
            raise LoaderError(f"the trainer sent {type(message).__name__} out of turn")

    def _welcome(self, hello: m.Hello) -> None:
        settings = self.settings
        context, reason = self.open_gpu()
        welcome = welcome_for(hello, context, reason)
        self._outlet = Outlet(hello, self.link.send, context)
        route: Route
        # Without IPC the batch has to cross host memory anyway, so it is rendered there.
        if context and (welcome.path or settings.gpu_required):
            route = CudaRoute(context, settings.sharding.batch_size, settings.depth, self.mailbox)
        else:
            route = DirectRoute(self._outlet)
        self.feeds.append(Feed(self.work, settings, settings.sharding, route))
        self.feeds[0].dispatch.outlets.append(self._outlet)
        self.link.send(welcome)
