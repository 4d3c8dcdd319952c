"""An epoch regrouped so that each step has the clips of one bucket.

Steps differ in their clips, so a position counts batches here: the ranks share out an epoch of
batches, one each a step. The trainer, saved states and servers then need to know nothing else.
"""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gpuload._plan.buckets import Bucket, BucketRule
from gpuload._plan.order import Epoch, Grouping, Item, Sharding, Step

_ATTEMPTS_WITHIN = 16


@dataclass(frozen=True, eq=False)
class Bucketing(Grouping):
    """`assigned` has each clip's bucket, or a negative number for one that is left out.

    `stated` marks the clips that their table placed, and `guessed` those that could not be read.
    """

    buckets: tuple[Bucket, ...]
    assigned: NDArray[np.int16]
    stated: NDArray[np.bool_]
    guessed: NDArray[np.bool_]

    @cached_property
    def rule(self) -> BucketRule:
        return BucketRule(self.buckets)

    @cached_property
    def counts(self) -> list[int]:
        placed = self.assigned[self.assigned >= 0]
        return list(np.bincount(placed, minlength=len(self.buckets)).tolist())

    @property
    def usual_rows(self) -> int:
        """The mean over the steps."""
        steps = sum(n / b.batch_size for n, b in zip(self.counts, self.buckets, strict=True))
        return max(int(sum(self.counts) / steps), 1)

    def _cut(self, bucket: Bucket, sharding: Sharding) -> Sharding:
        return replace(sharding, batch_size=bucket.batch_size)

    def describe(self, name: str, sharding: Sharding, length: int | None = None) -> tuple[int, str]:
        """Whatever sets the steps lies after the "@", and so may change between epochs."""
        if length is None:
            pairs = zip(self.buckets, self.counts, strict=True)
            length = sharding.world_size * sum(self._cut(b, sharding).steps(n) for b, n in pairs)
        shapes = [(bucket.size, bucket.frames, bucket.batch_size) for bucket in self.buckets]
        terms = repr((shapes, sharding.world_size)).encode() + self.assigned.astype("<i2").tobytes()
        digest = int.from_bytes(hashlib.sha256(terms).digest()[:6])
        return length, f"{name}:shapes@{digest}/{length}"

    def regroup(self, plain: Epoch, sharding: Sharding) -> "BucketEpoch":
        """Each bucket keeps the plain order of its clips, and a step comes where its first did."""
        indices = np.asarray(plain.indices)
        assigned = self.assigned[indices]
        places = np.argsort(assigned, kind="stable")
        edges = np.searchsorted(assigned[places], np.arange(len(self.buckets) + 1)).tolist()
        parts, steps = [], []
        for number, bucket in enumerate(self.buckets):
            own, cut = places[edges[number] : edges[number + 1]], self._cut(bucket, sharding)
            repeats = None if plain.repeats is None else plain.repeats[own]
            parts.append((Epoch(plain.seed, plain.number, indices[own], repeats), cut))
            offsets = np.arange(cut.steps(len(own))) * cut.step
            steps.append(np.stack([own[offsets], np.full(len(offsets), number), offsets], axis=1))
        table = np.concatenate(steps)
        return BucketEpoch(
            plain.seed,
            plain.number,
            indices[places[edges[0] :]],
            bucketing=self,
            plain=plain,
            sharding=sharding,
            parts=parts,
            steps=table[np.argsort(table[:, 0]), 1:],
        )


@dataclass(frozen=True, kw_only=True)
class BucketEpoch(Epoch):
    """`parts` has each bucket's own epoch, and `steps` each step's bucket and its offset there."""

    bucketing: Bucketing
    plain: Epoch
    sharding: Sharding
    parts: list[tuple[Epoch, Sharding]] = field(repr=False)
    steps: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.steps) * self.sharding.world_size

    def describe(self) -> tuple[int, str]:
        return self.bucketing.describe(self.plain.describe()[1], self.sharding, len(self))

    def step(self, offset: int, sharding: Sharding) -> Step:
        bucket, within = self.steps[offset // sharding.world_size].tolist()
        part, cut = self.parts[bucket]
        return Step(cut.items(part, within), cut.batch_size, bucket)

    @property
    def fillers(self) -> int:
        return _ATTEMPTS_WITHIN + len(self.indices)

    def filler(self, replaced: Item, attempt: int) -> Item:
        """From its own bucket. If that has no good clip, any other is made to fit."""
        part, _ = self.parts[self.bucketing.assigned[replaced.sample]]
        if attempt < (within := min(len(part), _ATTEMPTS_WITHIN)):
            return part.filler(replaced, attempt)
        return super().filler(replaced, attempt - within)
