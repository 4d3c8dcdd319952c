"""Loaded batches on their way to the trainers, strictly in order for each."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial

from gpuload._channel.messages import BadSample, BatchFailed, CopyFinished, Report
from gpuload._channel.outlet import Outlet, RemoteSlot
from gpuload._plan.layout import Layout
from gpuload._server.batch import Batch
from gpuload._server.route import Counters, Route


@dataclass(eq=False)
class _Parcel:
    batch: Batch
    content: Layout | BadSample
    prepared: bool = False
    served: set[Outlet] = field(default_factory=set)
    copying: set[Outlet] = field(default_factory=set)
    wanted: bool = True


class Dispatch:
    """`outlets` get every batch that is added while they are listed."""

    def __init__(self, route: Route) -> None:
        self.outlets: list[Outlet] = []
        self._route = route
        self._parcels: deque[_Parcel] = deque()

    def __len__(self) -> int:
        return len(self._parcels)

    def add(self, batch: Batch) -> None:
        self._parcels.append(_Parcel(batch, batch.conclude()))

    def clear(self) -> None:
        for parcel in self._parcels:
            parcel.wanted = False

    def fail(self, cause: BadSample | str, report: Report) -> None:
        for outlet in self.outlets:
            outlet.send(BatchFailed(outlet.generation, cause, report))

    def advance(self) -> None:
        self._retire()
        open_outlets = self.outlets
        for position, parcel in enumerate(self._parcels):
            if parcel.wanted and isinstance(parcel.content, Layout):
                if not self._prepare(parcel, parcel.content):
                    break
                open_outlets = [o for o in open_outlets if self._serve(parcel, parcel.content, o)]
            elif parcel.wanted and isinstance(parcel.content, BadSample):
                if position:
                    break  # copies of earlier batches are still running
                self.fail(parcel.content, parcel.batch.report)
                parcel.wanted = False
        if self._retire():
            self.advance()

    def _retire(self) -> bool:
        count = len(self._parcels)
        while self._parcels and not (first := self._parcels[0]).copying:
            if first.wanted and not (self.outlets and first.served.issuperset(self.outlets)):
                break
            self._parcels.popleft()
            if first.batch.berth is not None:
                self._route.release(first.batch.berth)
        return len(self._parcels) < count

    def _prepare(self, parcel: _Parcel, layout: Layout) -> bool:
        if not parcel.prepared:
            rows = [parcel.batch.loaded[row] for row in range(layout.rows)]
            parcel.prepared = self._route.prepare(parcel.batch.berth, layout, rows)
        return parcel.prepared

    def _serve(self, parcel: _Parcel, layout: Layout, outlet: Outlet) -> bool:
        """Whether the outlet has this batch, or is getting it."""
        if outlet not in parcel.served:
            slot = self._route.take_slot(parcel.batch.berth, outlet, layout.nbytes)
            if slot is None:
                return False
            parcel.served.add(outlet)
            parcel.copying.add(outlet)
            done = partial(self._copied, parcel, outlet, slot, outlet.generation)
            self._route.copy(parcel.batch.berth, slot, layout.nbytes, done)
        return True

    def _copied(
        self, parcel: _Parcel, outlet: Outlet, slot: RemoteSlot, generation: int, counters: Counters
    ) -> None:
        parcel.copying.remove(outlet)
        batch = parcel.batch
        batch.report.counters.update(counters)
        fields, rows = batch.loaded[0].fields, len(batch.items)
        outlet.finish(
            CopyFinished(slot.number, generation, fields, rows, batch.small_fields(), batch.report)
        )
