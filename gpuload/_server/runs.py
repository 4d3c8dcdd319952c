"""Keeping each run of samples with one worker, whose decoder then reads on from one to the next."""

from collections.abc import Callable, Hashable, Sequence
from itertools import islice
from weakref import WeakKeyDictionary

from gpuload._server.batch import Batch


class Runs:
    """A worker stays with its run while that has rows waiting, and then takes the first free one.

    Workers are known by a number that a replacement inherits, so no run is ever left unattended.
    """

    def __init__(self, run_of: Callable[[int], int]) -> None:
        self._run_of = run_of
        self._held: dict[int, Hashable] = {}
        self._of_rows: WeakKeyDictionary[Batch, list[Hashable]] = WeakKeyDictionary()

    def _runs(self, batch: Batch) -> list[Hashable]:
        if (runs := self._of_rows.get(batch)) is None:
            runs = [(batch.epoch.number, self._run_of(item.sample)) for item in batch.items]
            self._of_rows[batch] = runs
        return runs

    def choose(self, ready: Sequence[Batch], worker: int, most: int) -> tuple[Batch, int] | None:
        """A batch, and how many of its waiting rows to take. They are moved to the front."""
        own, taken = self._held.get(worker), set(self._held.values())
        free = None
        for batch in ready:
            runs = self._runs(batch)
            waiting = [runs[row] for row in batch.waiting]
            if own in waiting:
                return batch, self._advance(batch, own, most)
            free = free or next(((batch, run) for run in waiting if run not in taken), None)
        if free is None:
            return None
        batch, self._held[worker] = free
        return batch, self._advance(*free, most)

    def _advance(self, batch: Batch, run: Hashable, most: int) -> int:
        runs = self._runs(batch)
        rows = list(islice((row for row in sorted(batch.waiting) if runs[row] == run), most))
        for row in reversed(rows):
            batch.waiting.remove(row)
            batch.waiting.appendleft(row)
        return len(rows)
