"""The batches that follow a position."""

import dataclasses
from collections.abc import Iterator

from gpuload._plan.order import Position, Sharding
from gpuload._server.batch import Batch, CollatedBatch
from gpuload._sources.samples import collates
from gpuload._worker.tasks import Work

_EMPTY_EPOCHS = 64


def batches_from(
    work: Work, sharding: Sharding, seed: int, position: Position, skip_bad: bool
) -> Iterator[Batch]:
    """It runs across epochs, and ends only after many in a row that have no steps."""
    ordering = dataclasses.replace(work.ordering, seed=seed)
    kind = CollatedBatch if collates(work.source) else Batch
    number, offset = position
    last_used = number
    while number - last_used < _EMPTY_EPOCHS:
        epoch = ordering.epoch(number, sharding)
        order = epoch.describe() if ordering.function else None
        while sharding.steps(len(epoch) - offset):
            batch = kind(work.source, epoch, offset, epoch.step(offset, sharding), skip_bad)
            batch.report.order, batch.report.samples = order, len(epoch.indices)
            batch.mixing = (work.mixing, sharding.rank) if work.mixing else None
            yield batch
            offset, last_used = sharding.after(offset, len(epoch)), number
        number, offset = number + 1, 0
