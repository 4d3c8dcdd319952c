"""One stream of batches: planned ahead, loaded by the workers, and handed on in order."""

import math
import time
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from itertools import islice

from gpuload._base.errors import describe
from gpuload._channel.messages import wire_text
from gpuload._jobs.pool import Assignment
from gpuload._order.epoch import Position, Sharding
from gpuload._server.batch import Batch
from gpuload._server.dispatch import Dispatch
from gpuload._server.nvdec.sharing import Deal, Sharing
from gpuload._server.read_ahead import Lookahead, ReadAhead
from gpuload._server.routes.route import BufferSize, Route
from gpuload._server.runs import RunAffinity
from gpuload._server.settings import Settings
from gpuload._server.sizes import grown, with_rows
from gpuload._server.steps import batches_from
from gpuload._worker.tasks import Loaded, Measured, Reply, Task, Work

# Cheap samples share a task, so that messages cost little beside the work.
_TASK_S = 0.06
_MOST_ROWS_A_TASK = 64


class BatchScheduler:
    """Schedules one stream, on the loop's thread. A batch goes from `_loading` to `dispatch`.

    No file is opened in advance, so the first task only measures a sample, and buffers are made to
    that size. A later sample that is larger comes back measured too, and its batch starts over in
    a larger buffer. `_size` never shrinks. A batch that a seek has dropped waits in `_abandoned`
    until no worker or engine is writing to its buffer.
    """

    def __init__(
        self,
        work: Work,
        settings: Settings,
        sharding: Sharding,
        route: Route,
        read_ahead: ReadAhead,
    ) -> None:
        self._read_ahead = read_ahead
        self.route = route
        self.dispatch = Dispatch(route)
        self._work = work
        self._settings = settings
        self._sharding = sharding
        self._steps: Iterator[Batch] = iter(())
        self._loading: deque[Batch] = deque()
        self._abandoned: list[Batch] = []
        self._failure: str | None = None  # follows the batches that are loading
        self._size: BufferSize | None = None
        self._sample_s = defaultdict[int | None, float](lambda: _TASK_S)  # in software, by bucket
        self._sharing = Sharing(route.engines, settings.workers)
        # The engines would start each sample of a run again from its key frame.
        in_order = not work.ordering.order.shuffle and settings.decoder != "gpu"
        runs = work.schema.runs if in_order else None
        self._runs = RunAffinity(runs.run_of) if runs else None

    @property
    def is_idle(self) -> bool:
        return not self._loading and not self._abandoned and not len(self.dispatch)

    def seek(self, seed: int, position: Position) -> None:
        self.stop()
        skip_bad = self._settings.skip_bad
        steps = batches_from(self._work, self._sharding, seed, position, skip_bad)
        self._steps = steps if self._settings.runs_ahead else islice(steps, 1)

    def lookahead(self) -> Lookahead:
        """Give the batches that are coming, which are made early from now on."""
        if not isinstance(self._steps, Lookahead):
            self._steps = Lookahead(self._steps, self._loading)
        return self._steps

    def stop(self) -> None:
        self._abandoned += self._loading
        self._loading.clear()
        self._steps = iter(())
        self._failure = None
        self.dispatch.clear()

    def advance(self) -> None:
        for batch in self._abandoned.copy():
            if not batch.running:
                self._abandoned.remove(batch)
                self.dispatch.release(batch)
        while self._loading and self._loading[0].is_settled:
            if self._read_ahead.is_needed:
                self._read_ahead.count_into(self._loading[0])
            self.dispatch.add(self._loading.popleft())
            if self.route.engines:
                self.route.engines.switch.delivered(time.monotonic())
        self.dispatch.advance()
        self._plan()
        self._give_buffers()

    def _plan(self) -> None:
        depth = self._settings.depth + self.route.buffers
        try:
            while len(self._loading) + len(self.dispatch) < depth and (
                batch := next(self._steps, None)
            ):
                self._loading.append(batch)
        except Exception as error:  # from the user's `order`
            self._failure = wire_text(f"the order function failed in the loader: {describe(error)}")
        if self._failure and not self._loading and not len(self.dispatch):
            self.dispatch.fail(self._failure)
            self._failure = None

    def _give_buffers(self) -> None:
        """Give batches memory in order, so that a later one never starves an earlier one."""
        for batch in self._loading:
            if batch.must_move and not batch.running:
                self.dispatch.release(batch)
                batch.start_over()
            if batch.buffer is None and batch.waiting:
                if self._size is None or batch.running:
                    return
                self._size = with_rows(self._size, batch.full_rows)
                self.dispatch.acquire(batch, self._size)
                if batch.buffer is None:
                    return

    def next_assignment(self, worker: int = 0) -> Assignment | None:
        for batch in self._loading if self._work.collate else ():
            if batch.awaits_collation:
                task = batch.take_collation()
                return Assignment(task, batch.finish_collation, batch.lose_collation)
        if self._size is None and any(batch.running for batch in self._loading):
            return None  # one sample at a time, until one has shown the size
        ready = [b for b in self._loading if b.has_work and (b.buffer or self._size is None)]
        if not ready:
            return None
        settings, sample_s = self._settings, self._sample_s[ready[0].bucket]
        rows = ready[0].full_rows
        # Enough tasks are left for each worker to have one running and one waiting.
        fair_share = -(-rows * settings.depth // (2 * settings.all_workers))
        most = min(int(_TASK_S / sample_s), fair_share, _MOST_ROWS_A_TASK)
        # A batch is cut into equal tasks, since a worker would soon idle after a short last one.
        most = most and math.ceil(rows / math.ceil(rows / most))
        if self._runs and self._size:
            chosen = self._runs.choose(ready, worker, max(most, 1))
            deal = chosen and self._sharing.in_software(*chosen)
        else:
            deal = self._sharing.deal(ready, most, sample_s)
        if deal is None:
            return None
        taken = deal.batch.take(deal.most_rows)
        task = deal.batch.task(taken, self.route.on_gpu, deal.offered)
        return Assignment(
            task, partial(self._finished, deal, taken, task), partial(self._lost, deal, taken)
        )

    def worker_left(self, worker: int) -> None:
        if self._runs:
            self._runs.release(worker)

    def _lost(self, deal: Deal, rows: list[int], cause: str | None) -> None:
        self._sharing.ended(deal)
        deal.batch.lose(rows, cause)

    def _finished(self, deal: Deal, rows: list[int], task: Task, reply: Reply) -> None:
        batch, outcomes = deal.batch, reply.outcomes
        for name, amount in reply.counters.items():
            batch.count(name, amount)
        taken = [isinstance(o, Loaded) and not o.is_whole for o in outcomes] if task.offered else []
        self._sharing.ended(deal, taken)
        busy_s = reply.counters.get("decode_s", 0) + reply.counters.get("render_s", 0)
        if busy_s and not any(taken):
            self._sample_s[batch.bucket] += (busy_s / len(rows) - self._sample_s[batch.bucket]) / 8
        for outcome in outcomes:
            if isinstance(outcome, Measured):
                self._size = grown(self._size, outcome, batch, self._work.bucketing)
                self.route.batch_bytes = self._size.batch_bytes
        ended = dict(zip(rows, outcomes, strict=True))
        for (place, *_), row in zip(task.rows, rows, strict=True) if task.offered else ():
            if isinstance(loaded := ended[row], Loaded) and loaded.jobs and self.route.engines:
                del ended[row]
                locate = partial(self.route.locate, batch.buffer, place)
                done = partial(batch.engines_finished, row, loaded)
                self.route.engines.submit(batch.turn, batch.name(row), loaded.jobs, locate, done)
        batch.finish(ended)
