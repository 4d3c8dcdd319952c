"""The byte ranges that a fetcher holds or has sent for.

The extents of one object never overlap, so no byte is fetched twice while it is held. An extent
counts against the limit from when it is planned; the least recently wanted of those that have
arrived make room. One that fails is forgotten, so the next reader tries again. `_lock` guards all
but an extent's own `data` and `error`, which are set once, before `arrived` is released.
"""

import threading
from bisect import bisect_right, insort
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from operator import attrgetter

Span = tuple[int, int]
Load = Callable[[int, int], memoryview]

_LONGEST_BYTES = 8 << 20
_WORTH_A_REQUEST_BYTES = 64 << 10  # a shorter gap between two ranges is fetched with them
_BYTES_AN_EXTENT = 1024
_stop = attrgetter("stop")


class _Extent:
    data: memoryview | None = None
    error: Exception | None = None

    def __init__(self, key: str, start: int, stop: int, load: Load) -> None:
        self.key, self.start, self.stop, self.load = key, start, stop, load
        self.weight = stop - start + _BYTES_AN_EXTENT
        self.claim = threading.Lock()
        self.arrived = threading.Lock()
        self.arrived.acquire()

    def within(self, start: int, stop: int) -> memoryview:
        """Waits for it."""
        with self.arrived:
            if self.data is None:
                raise self.error or AssertionError
            return self.data[max(start - self.start, 0) : stop - self.start]


class Ranges:
    """Hints queue in `ahead`, and what a reader waits for in `urgent`."""

    def __init__(self, limit: int, ahead: Executor, urgent: Executor) -> None:
        self._limit, self._ahead, self._urgent = limit, ahead, urgent
        self._lock = threading.Lock()
        self._objects: dict[str, list[_Extent]] = {}
        self._held: OrderedDict[_Extent, None] = OrderedDict()
        self._held_bytes = self._coming_bytes = 0

    def hint(self, key: str, spans: list[Span], load: Load) -> None:
        with self._lock:
            new = self._plan(key, spans, load) if self._coming_bytes < self._limit // 2 else []
        for extent in new:
            self._ahead.submit(self._fetch, extent)

    def send_for(self, key: str, spans: list[Span], load: Load) -> Callable[[], list[memoryview]]:
        """What it returns waits for the bytes of each span."""
        with self._lock:
            self._plan(key, spans, load)
            found = [list(self._touching(key, *span)) for span in spans]
        for extent in dict.fromkeys(extent for extents in found for extent in extents):
            if not extent.claim.locked():
                self._urgent.submit(self._fetch, extent)
        return lambda: [_joined(extents, *span) for extents, span in zip(found, spans, strict=True)]

    def reach(self, key: str, start: int, limit: int) -> int:
        """How far from `start` on every byte is held or sent for, up to `limit`."""
        with self._lock:
            return next(self._gaps(key, [(start, limit)]), (limit,))[0]

    def _touching(self, key: str, start: int, stop: int) -> Iterator[_Extent]:
        extents = self._objects.get(key, [])
        for i in range(bisect_right(extents, start, key=_stop), len(extents)):
            if extents[i].start >= stop or start >= stop:
                return
            if extents[i] in self._held:
                self._held.move_to_end(extents[i])
            yield extents[i]

    def _gaps(self, key: str, spans: Iterable[Span]) -> Iterator[Span]:
        reached = 0
        for start, stop in sorted(spans):
            reached = max(reached, start)
            for extent in self._touching(key, reached, stop):
                if extent.start > reached:
                    yield reached, extent.start
                reached = extent.stop
            if reached < stop:
                yield reached, stop
                reached = stop

    def _plan(self, key: str, spans: list[Span], load: Load) -> list[_Extent]:
        runs: list[Span] = []
        for start, stop in self._gaps(key, spans):
            is_near = runs and start - runs[-1][1] <= _WORTH_A_REQUEST_BYTES
            if is_near and not any(self._touching(key, runs[-1][1], start)):
                start = runs.pop()[0]
            runs.append((start, stop))
        new = [
            _Extent(key, first, min(first + _LONGEST_BYTES, stop), load)
            for start, stop in runs
            for first in range(start, stop, _LONGEST_BYTES)
        ]
        for extent in new:
            insort(self._objects.setdefault(key, []), extent, key=_stop)
            self._coming_bytes += extent.weight
        return new

    def _fetch(self, extent: _Extent) -> None:
        if not extent.claim.acquire(blocking=False):
            return
        try:
            extent.data = extent.load(extent.start, extent.stop)
        except Exception as error:
            extent.error = error
        with self._lock:
            self._coming_bytes -= extent.weight
            if extent.data is None:
                self._forget(extent)
            else:
                self._held[extent] = None
                self._held_bytes += extent.weight
            while self._held and self._held_bytes + self._coming_bytes > self._limit:
                oldest = self._held.popitem(last=False)[0]
                self._held_bytes -= oldest.weight
                self._forget(oldest)
        extent.arrived.release()

    def _forget(self, extent: _Extent) -> None:
        extents = self._objects[extent.key]
        del extents[bisect_right(extents, extent.start, key=_stop)]
        if not extents:
            del self._objects[extent.key]


def _joined(extents: list[_Extent], start: int, stop: int) -> memoryview:
    parts = [extent.within(start, stop) for extent in extents]
    return parts[0] if len(parts) == 1 else memoryview(b"".join(parts))
