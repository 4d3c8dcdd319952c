"""A loader process with one trainer: the process that started it."""

import os

from gpuload._base.errors import LoaderError
from gpuload._channel import messages as m
from gpuload._channel.slot_writer import SlotWriter, welcome_for
from gpuload._server.loop import Loop
from gpuload._server.routes.route import DirectRoute
from gpuload._server.scheduler import BatchScheduler


class PrivateLoop(Loop):
    def start(self) -> None:
        self._writer: SlotWriter | None = None
        self.link.send(m.Knock(os.getpid()))

    def peers(self) -> set[bytes]:
        return {b""}

    def handle(self, peer: bytes, message: m.Message) -> None:
        if isinstance(message, m.Goodbye):
            self.running = False
        elif isinstance(message, m.Ping):
            self.link.send(message)
        elif isinstance(message, m.Hello) and self._writer is None:
            self._welcome(message)
        elif isinstance(message, m.Seek) and self._writer:
            self._writer.generation = message.generation
            self.schedulers[0].seek(message.seed, message.position)
        elif isinstance(message, m.AddSlot | m.CalcFinished) and self._writer:
            self._writer.handle(message)
        else:
            raise LoaderError(f"the trainer sent {type(message).__name__} out of turn")

    def _welcome(self, hello: m.Hello) -> None:
        settings = self.settings
        context, reason = self.open_gpu(settings.gpu)
        welcome = welcome_for(hello, context, reason)
        self._writer = SlotWriter(hello, self.link.send, context)
        route = self.cuda_route(context, welcome) or DirectRoute(self._writer)
        self.schedulers.append(BatchScheduler(self.work, settings, settings.sharding, route))
        self.schedulers[0].dispatch.writers.append(self._writer)
        self.link.send(welcome)
