"""The endless run of batches that follows a position."""

import dataclasses
from collections.abc import Iterator

from gpuload._plan.order import Position, Sharding
from gpuload._server.batch import Batch
from gpuload._server.settings import Work


def batches_from(
    work: Work, sharding: Sharding, seed: int, position: Position, skip_bad: bool
) -> Iterator[Batch]:
    """It runs across epochs, and ends at one with no steps, after which the trainer seeks."""
    ordering = dataclasses.replace(work.ordering, seed=seed)
    number, offset = position
    while True:
        epoch = ordering.epoch(number)
        if not sharding.steps(len(epoch) - offset):
            return
        while offset < len(epoch):
            yield Batch(work.source, epoch, offset, sharding.items(epoch, offset), skip_bad)
            offset = sharding.after(offset, len(epoch))
        number, offset = number + 1, 0
