"""Loaded batches on their way to the trainers, strictly in order for each."""

from collections import deque
from dataclasses import dataclass, field
from functools import partial

from gpuload._channel.messages import BadSample, BatchFailed, CopyFinished
from gpuload._channel.outlet import Outlet, RemoteSlot
from gpuload._plan.layout import Layout
from gpuload._plan.order import Position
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
    """Each of `outlets` gets every batch from its `starts_at` on."""

    def __init__(self, route: Route) -> None:
        self.outlets: list[Outlet] = []
        self.reached: Position | None = None  # the furthest batch that any outlet has been given
        self._route = route
        self._parcels: deque[_Parcel] = deque()

    def __len__(self) -> int:
        return len(self._parcels)

    def add(self, batch: Batch) -> None:
        self._parcels.append(_Parcel(batch, batch.conclude()))

    def clear(self) -> None:
        for parcel in self._parcels:
            parcel.wanted = False

    def fail(self, cause: str) -> None:
        for outlet in self.outlets:
            outlet.send(BatchFailed(outlet.generation, cause))

    def is_copying_to(self, outlet: Outlet) -> bool:
        return any(outlet in parcel.copying for parcel in self._parcels)

    def waits_for(self, outlet: Outlet) -> bool:
        return bool(self._parcels) and outlet in self._unserved(self._parcels[0])

    def _unserved(self, parcel: _Parcel) -> list[Outlet]:
        position = parcel.batch.position
        outlets = self.outlets if parcel.wanted else []
        return [o for o in outlets if o not in parcel.served and o.starts_at <= position]

    def advance(self) -> None:
        blocked: set[Outlet] = set()
        for parcel in self._parcels:
            outlets = self._unserved(parcel)
            if isinstance(parcel.content, BadSample):
                if parcel is not self._parcels[0]:
                    break  # copies of earlier batches are still running
                for outlet in outlets:
                    self._mark_served(parcel, outlet)
                    outlet.send(
                        BatchFailed(outlet.generation, parcel.content, parcel.batch.position)
                    )
            elif outlets and not self._prepare(parcel, parcel.content):
                break
            else:
                for outlet in outlets:
                    if outlet in blocked or not self._serve(parcel, parcel.content, outlet):
                        blocked.add(outlet)
        if self._retire():
            self.advance()

    def _mark_served(self, parcel: _Parcel, outlet: Outlet) -> None:
        parcel.served.add(outlet)
        self.reached = max(parcel.batch.position, self.reached or parcel.batch.position)

    def _retire(self) -> bool:
        count = len(self._parcels)
        while (
            self._parcels and not self._parcels[0].copying and not self._unserved(self._parcels[0])
        ):
            berth = self._parcels.popleft().batch.berth
            if berth is not None:
                self._route.release(berth)
        return len(self._parcels) < count

    def _prepare(self, parcel: _Parcel, layout: Layout) -> bool:
        if not parcel.prepared:
            parcel.prepared = self._route.prepare(parcel.batch.berth, layout, parcel.batch.rows())
        return parcel.prepared

    def _serve(self, parcel: _Parcel, layout: Layout, outlet: Outlet) -> bool:
        """False if the outlet has no free slot."""
        slot = self._route.take_slot(parcel.batch.berth, outlet, layout.nbytes)
        if slot is not None:
            self._mark_served(parcel, outlet)
            parcel.copying.add(outlet)
            done = partial(self._copied, parcel, outlet, slot, outlet.generation)
            self._route.copy(parcel.batch.berth, slot, layout.nbytes, done)
        return slot is not None

    def _copied(
        self, parcel: _Parcel, outlet: Outlet, slot: RemoteSlot, generation: int, counters: Counters
    ) -> None:
        parcel.copying.remove(outlet)
        batch = parcel.batch
        batch.report.counters.update(counters)
        rows = batch.rows()
        outlet.finish(
            CopyFinished(
                slot.number,
                generation,
                rows[0].fields,
                len(rows),
                b"".join([row.small for row in rows]),
                batch.position,
                batch.report,
            )
        )
