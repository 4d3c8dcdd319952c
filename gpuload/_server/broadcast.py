"""One stream, decoded once and copied to every trainer."""

from collections.abc import Callable

from gpuload._base.processes import Stopwatch
from gpuload._channel import messages as m
from gpuload._channel.outlet import Outlet, welcome_for
from gpuload._devices.cuda_driver import Context
from gpuload._plan.order import Position
from gpuload._server.copy_route import CopyRoute
from gpuload._server.feed import Feed
from gpuload._server.route import Route
from gpuload._server.shared import SharedLoop, Trainer


class BroadcastLoop(SharedLoop):
    """It starts when all trainers have come, or `timeout` after the first. Whoever comes later
    starts with the next epoch that no trainer has been given any of."""

    def start(self) -> None:
        super().start()
        self._context: Context | None = None
        self._reason = ""
        self._started = False
        self._waited = Stopwatch()
        self._held_up = Stopwatch()
        self._last_reached: Position | None = None

    def _admit(self, hello: m.Hello, send: Callable[[m.Message], None]) -> Trainer:
        if not self.feeds:
            self._context, self._reason = self._context_for(hello)
        welcome = welcome_for(hello, self._context, self._reason)
        if not self.feeds:
            route: Route | None = self.cuda_route(self._context, welcome)
            if route is None and self._context is not None:
                self._context, self._reason = None, welcome.reason
            route = route or CopyRoute(self.mailbox)
            self.feeds.append(Feed(self.work, self.settings, self.settings.sharding, route))
            self._waited.restart()
        outlet, feed = Outlet(hello, send, self._context), self.feeds[0]
        reached = feed.dispatch.reached
        if reached is not None:
            outlet.starts_at = Position(reached.epoch + 1, 0)
        else:
            # After a restart of this process, the trainers say where they were.
            outlet.starts_at = hello.resume or self.service.start
        if self._started and not feed.dispatch.outlets:
            feed.seek(self.service.seed, outlet.starts_at)
        send(welcome)
        return Trainer(hello.rank, outlet, feed)

    def _greet(self, peer: bytes, hello: m.Hello) -> None:
        super()._greet(peer, hello)
        if len(self.trainers) == self.service.trainers:
            self._begin()

    def _begin(self) -> None:
        if not self._started and self.trainers:
            self._started = True
            self.feeds[0].seek(self.service.seed, self._earliest())

    def _earliest(self) -> Position:
        return min(trainer.outlet.starts_at for trainer in self.trainers.values())

    def _left(self, trainer: Trainer) -> None:
        reached = trainer.feed.dispatch.reached
        if not self.trainers:
            trainer.feed.stop()
        elif reached is not None and self._earliest().epoch > reached.epoch:
            trainer.feed.seek(self.service.seed, self._earliest())

    def tick(self) -> None:
        super().tick()
        timeout_s = self.settings.timeout_s
        if not self._started and self.trainers and self._waited.read() > timeout_s:
            self._notify(
                f"only {len(self.trainers)} of {self.service.trainers} trainers came within "
                f"{timeout_s:g} s; the broadcast starts without the rest"
            )
            self._begin()
        if not self.feeds:
            return
        dispatch = self.feeds[0].dispatch
        slow = [t.rank for t in self.trainers.values() if dispatch.waits_for(t.outlet)]
        if dispatch.reached != self._last_reached or len(slow) in (0, len(self.trainers)):
            self._last_reached = dispatch.reached
            self._held_up.restart()
        elif self._held_up.read() > timeout_s:
            self._held_up.restart()
            self._notify(
                f"the broadcast waits for rank {slow[0]}, which has stopped taking batches"
            )

    def _notify(self, warning: str) -> None:
        for trainer in self.trainers.values():
            trainer.outlet.send(m.Notice(warning))
