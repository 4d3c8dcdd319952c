"""A loader process that trainers connect to. They may come, go and die at any time."""

import abc
import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gpuload._base.errors import LoaderError, describe
from gpuload._channel import messages as m
from gpuload._channel.slot_writer import SlotWriter, welcome_for
from gpuload._devices.cuda_driver import Context
from gpuload._server.loop import Loop
from gpuload._server.routes.route import DirectRoute
from gpuload._server.scheduler import BatchScheduler
from gpuload._server.settings import Service


@dataclass(eq=False)
class Trainer:
    rank: int
    writer: SlotWriter
    scheduler: BatchScheduler


class SharedLoop(Loop):
    def start(self) -> None:
        assert self.settings.service is not None
        self.service: Service = self.settings.service
        self.trainers: dict[bytes, Trainer] = {}
        self._arriving: list[bytes] = []  # the one that is being admitted
        self._leaving: list[tuple[Trainer, str | None]] = []

    @abc.abstractmethod
    def _admit(self, hello: m.Hello, send: Callable[[m.Message], None]) -> Trainer: ...

    @abc.abstractmethod
    def _left(self, trainer: Trainer) -> None: ...

    def peers(self) -> set[bytes]:
        return {*self.trainers, *self._arriving}

    def _seek(self, trainer: Trainer, message: m.Seek) -> None:
        raise LoaderError("a broadcast's position is the server's alone")

    def _context_for(self, hello: m.Hello) -> tuple[Context | None, str]:
        if not self.service.uses_gpu:
            return None, "the served loader has device='cpu'"
        return self.open_gpu(self.settings.gpu or hello.gpu)

    def handle(self, peer: bytes, message: m.Message) -> None:
        trainer = self.trainers.get(peer)
        try:
            if trainer is not None:
                self._converse(peer, trainer, message)
            elif isinstance(message, m.Hello):
                self._greet(peer, message)
            elif isinstance(message, m.Goodbye) and message.error:
                self.link.send(message, peer)
        except (LoaderError, OSError, MemoryError) as error:
            if peer in self.trainers:
                self._drop(peer, describe(error))
            else:
                self.link.send(m.Goodbye(m.wire_text(describe(error))), peer)

    def _greet(self, peer: bytes, hello: m.Hello) -> None:
        if hello.rank >= self.service.trainers:
            raise LoaderError(
                f"rank must be from 0 to {self.service.trainers - 1} here, not {hello.rank}"
            )
        self._drop_dead()
        for other in self.trainers.values():
            if other.rank == hello.rank:
                raise LoaderError(
                    f"rank {hello.rank} is taken by process {other.writer.reader.pid}; give each "
                    "trainer its own"
                )
        self._arriving = [peer]
        try:
            trainer = self.trainers[peer] = self._admit(hello, partial(self.link.send, peer=peer))
        finally:
            self._arriving = []
        trainer.scheduler.dispatch.writers.append(trainer.writer)
        sharding, ordering = self.settings.sharding, self.work.ordering
        terms = m.Terms(
            supervisor=os.getppid(),
            broadcast=self.service.broadcast,
            seed=self.service.seed,
            start=trainer.writer.starts_at if self.service.broadcast else self.service.start,
            batch_size=sharding.batch_size,
            drop_last=sharding.drop_last,
            world_size=sharding.world_size,
            spare=self.service.prefetch if trainer.scheduler.route.buffers else self.settings.depth,
            max_slots=self.service.max_slots,
            max_skipped=self.service.max_skipped,
            source=self.service.source_identity,
            every_epoch=None if ordering.function else ordering.describe(0, sharding),
        )
        trainer.writer.send(terms)

    def _converse(self, peer: bytes, trainer: Trainer, message: m.Message) -> None:
        if isinstance(message, m.AddSlot | m.CalcFinished):
            trainer.writer.handle(message)
        elif isinstance(message, m.Seek):
            self._seek(trainer, message)
        elif isinstance(message, m.Ping):
            trainer.writer.send(message)
        elif isinstance(message, m.AskEpoch):
            try:
                facts = self.work.ordering.describe(message.epoch, self.settings.sharding)
            except Exception as error:  # from the user's `order`
                raise LoaderError(f"the order function failed: {describe(error)}") from None
            trainer.writer.send(m.EpochFacts(message.epoch, *facts))
        elif isinstance(message, m.Goodbye):
            self._drop(peer, message.error)
        else:
            raise LoaderError(f"the trainer sent {type(message).__name__} out of turn")

    def _drop(self, peer: bytes, error: str | None = None) -> None:
        trainer = self.trainers.pop(peer)
        trainer.scheduler.dispatch.writers.remove(trainer.writer)
        self._leaving.append((trainer, error))
        self._left(trainer)

    def _drop_dead(self) -> None:
        for peer, trainer in list(self.trainers.items()):
            if not trainer.writer.reader.alive():
                self._drop(peer)

    def tick(self) -> None:
        super().tick()
        self._drop_dead()
        for trainer, error in list(self._leaving):
            scheduler = trainer.scheduler
            if scheduler.dispatch.is_copying_to(trainer.writer):
                continue
            if not self.service.broadcast:
                if not scheduler.is_idle:
                    continue
                self.schedulers.remove(scheduler)
                scheduler.route.close()
            trainer.writer.close(error)
            self._leaving.remove((trainer, error))


class ShardLoop(SharedLoop):
    """Each trainer has a stream of its own, and none waits for another."""

    def _admit(self, hello: m.Hello, send: Callable[[m.Message], None]) -> Trainer:
        context, reason = self._context_for(hello)
        welcome = welcome_for(hello, context, reason)
        writer = SlotWriter(hello, send, context)
        route = self.cuda_route(context, welcome) or DirectRoute(writer)
        sharding = dataclasses.replace(self.settings.sharding, rank=hello.rank)
        self.schedulers.append(BatchScheduler(self.work, self.settings, sharding, route))
        send(welcome)
        return Trainer(hello.rank, writer, self.schedulers[-1])

    def _seek(self, trainer: Trainer, message: m.Seek) -> None:
        trainer.writer.generation = message.generation
        trainer.scheduler.seek(message.seed, message.position)

    def _left(self, trainer: Trainer) -> None:
        trainer.scheduler.stop()
