"""An epoch's samples, and each rank's share of a step."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from gpuload._order import streams
from gpuload._order.passes import Permutation

Indices = NDArray[np.int64] | range | Permutation  # Only an array takes memory.

_ATTEMPTS_IN_A_GROUP = 16


class Leg(NamedTuple):
    """A part of an epoch, which so many `ranks` consumed `until` that offset."""

    ranks: Annotated[int, msgspec.Meta(ge=1, le=2**31)]
    until: Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]


class Position(NamedTuple):
    """A place in the stream: `offset` samples or batches of `epoch` are consumed, by all ranks.

    Where ranks take runs, which samples those are depends on how many ranks there were. `legs`
    then has the parts of the epoch before the one that the present ranks consume.
    """

    epoch: Annotated[int, msgspec.Meta(ge=0)]
    offset: Annotated[int, msgspec.Meta(ge=0)]
    legs: tuple[Leg, ...] = ()

    def continued_by(self, ranks: int) -> "Position":
        """Give it without a last leg that these ranks simply go on with."""
        goes_on = self.legs and self.legs[-1].ranks == ranks
        return self._replace(legs=self.legs[:-1]) if goes_on else self


class SampleKey(NamedTuple):
    """Names one row of a batch. `repeat` says how often its sample came before in the epoch."""

    sample: int
    repeat: int
    valid: bool


_key_of = partial(tuple.__new__, SampleKey)  # `SampleKey(...)` is a call in Python, and this is not


class RankStep(NamedTuple):
    """One rank's rows of a step, how many a full one has, and the group that they belong to."""

    keys: list[SampleKey]
    full_rows: int
    group: int | None = None


class Group(NamedTuple):
    """A stretch of an epoch's indices that shares no batch with another, such as a bucket."""

    start: int
    stop: int
    batch_size: int


def dealt_before(count: int, ranks: int, rank: int) -> int:
    """Count what the ranks before this one get, if `count` things are shared out evenly."""
    each, extra = divmod(count, ranks)
    return rank * each + min(rank, extra)


def batches_between(edges: NDArray[np.int64]) -> NDArray[np.int64]:
    """Give the `batches` of an epoch that has no groups."""
    return np.stack([edges[:-1], edges[1:], np.zeros_like(edges[1:])], axis=1)


@dataclass(frozen=True)
class Sharding:
    """How an epoch is cut into steps, and each step into ranks."""

    batch_size: int
    drop_last: bool
    rank: int = 0
    world_size: int = 1

    @property
    def step(self) -> int:
        return self.batch_size * self.world_size

    def steps(self, samples: int) -> int:
        full, rest = divmod(max(samples, 0), self.step)
        return full + (rest > 0 and not self.drop_last)

    def after(self, offset: int, length: int) -> int:
        """Give the offset after the step at `offset`, or `length` if that step is the last."""
        offset += self.step
        return offset if self.steps(length - offset) else length

    def share(self, offset: int, length: int) -> tuple[int, int]:
        """Give the start and stop of this rank's part of the step at `offset`."""
        before = partial(dealt_before, min(self.step, length - offset), self.world_size)
        return offset + before(self.rank), offset + before(self.rank + 1)


@dataclass(frozen=True)
class Epoch:
    """The samples of one epoch, for all ranks.

    A position counts `indices`, unless batches differ in size. Then `batches` has the start, stop
    and group of each, a position counts those, and the ranks take one each a step. With no
    `groups`, each batch is full as it is.
    """

    seed: int
    number: int
    indices: Indices
    repeats: NDArray[np.int64] | None = None
    valid: NDArray[np.bool_] | None = None
    batches: NDArray[np.int64] | None = None
    groups: Sequence[Group] = ()
    row_order: NDArray[np.int64] | None = None
    legs: tuple[Leg, ...] = ()  # of the position at which it is taken up

    def __len__(self) -> int:
        return len(self.indices if self.batches is None else self.batches)

    def keys(self, start: int, stop: int) -> list[SampleKey]:
        part = self.indices[start:stop]
        indices = part if isinstance(part, range) else part.tolist()
        repeats = [0] * len(indices) if self.repeats is None else self.repeats[start:stop].tolist()
        valid = [True] * len(indices) if self.valid is None else self.valid[start:stop].tolist()
        return list(map(_key_of, zip(indices, repeats, valid, strict=True)))

    def step(self, offset: int, sharding: Sharding) -> RankStep:
        """Give this rank's rows of the step at `offset`. A rank that has none gets a filler."""
        start, stop = sharding.share(offset, len(self))
        full_rows, group, count = sharding.batch_size, None, len(self.indices)
        if self.batches is not None:
            start, stop, group = self.batches[start].tolist() if start < stop else (0, 0, 0)
            full_rows, group = max(stop - start, 1), group if self.groups else None
        if group is not None:
            first, last, full_rows = self.groups[group]
            count = last - first
        keys = self.keys(start, stop)
        keys = keys or [self.filler(SampleKey(count, sharding.rank, False), 0, group)]
        return RankStep(keys, full_rows, group)

    def places(self, keys: Sequence[SampleKey]) -> list[int]:
        """Give the row of its batch in which each of these samples lies."""
        if self.row_order is None:
            return list(range(len(keys)))
        values = self.row_order[[key.sample for key in keys]]
        return list(values.argsort(kind="stable").argsort().tolist())

    def step_rng(self, offset: int, rank: int) -> np.random.Generator:
        """Give the generator for what is drawn once for a rank's batch."""
        return streams.generator(self.seed, streams.STEP, self.number, offset, rank)

    @property
    def fillers(self) -> int:
        """The attempts that it takes `filler` to reach every sample."""
        return len(self.indices) + (_ATTEMPTS_IN_A_GROUP if self.groups else 0)

    def filler(self, replaced: SampleKey, attempt: int, group: int | None = None) -> SampleKey:
        """Choose a stand-in for `replaced`: from its group at first, and then from all samples."""
        pool = self.indices
        if group is not None:
            own = pool[self.groups[group].start : self.groups[group].stop]
            within = min(len(own), _ATTEMPTS_IN_A_GROUP)
            pool, attempt = (own, attempt) if attempt < within else (pool, attempt - within)
        rng = streams.generator(self.seed, streams.FILLER, self.number, *replaced[:2])
        # A prime stride leaves a run of bad neighbours quickly.
        stride = next(prime for prime in (7919, 104729, 1299709) if len(pool) % prime)
        position = (int(rng.integers(len(pool))) + attempt * stride) % len(pool)
        return SampleKey(int(pool[position]), 0, False)
