"""Which samples make up each step of an epoch: a pure function of seed, epoch and options."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import LoaderError

# Independent random streams under one seed.
_SHUFFLE, _SAMPLE, _FILLER = range(3)


def _generator(seed: int, stream: int, *key: int) -> np.random.Generator:
    return np.random.Generator(
        np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(stream, *key)))
    )


def sample_rng(seed: int, epoch: int, index: int, repeat: int) -> np.random.Generator:
    return _generator(seed, _SAMPLE, epoch, index, repeat)


class Position(NamedTuple):
    """A place in the stream: `offset` samples of `epoch` are consumed, over all ranks."""

    epoch: int
    offset: int


class Item(NamedTuple):
    """One row of a batch."""

    sample: int
    repeat: int
    valid: bool


@dataclass(frozen=True)
class Epoch:
    """The global order of one epoch."""

    seed: int
    number: int
    indices: NDArray[np.int64]
    repeats: NDArray[np.int64] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def items(self, start: int, stop: int) -> list[Item]:
        indices = self.indices[start:stop].tolist()
        repeats = [0] * len(indices) if self.repeats is None else self.repeats[start:stop].tolist()
        return [Item(index, repeat, True) for index, repeat in zip(indices, repeats, strict=True)]

    def filler(self, replaced: Item, attempt: int) -> Item:
        """A stand-in for `replaced`. Successive attempts reach every sample of the epoch."""
        rng = _generator(self.seed, _FILLER, self.number, replaced.sample, replaced.repeat)
        # A prime stride leaves a run of bad neighbours quickly.
        stride = next(prime for prime in (7919, 104729, 1299709) if len(self) % prime)
        position = (int(rng.integers(len(self))) + attempt * stride) % len(self)
        return Item(int(self.indices[position]), 0, False)


@dataclass(frozen=True)
class Ordering:
    size: int
    seed: int
    shuffle: bool
    function: Callable[[int], Any] | None = None

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.function is not None

    def epoch(self, number: int) -> Epoch:
        if self.function is not None:
            indices = self._checked(self.function(number), number)
            return Epoch(self.seed, number, indices, _repeat_numbers(indices))
        if self.shuffle:
            order = _generator(self.seed, _SHUFFLE, number).permutation(self.size)
            return Epoch(self.seed, number, order)
        return Epoch(self.seed, number, np.arange(self.size))

    def describe(self, number: int) -> tuple[int, str]:
        """The length of an epoch, and a name for its ordering that a saved state must match."""
        if self.function is None:
            return self.size, "shuffled" if self.shuffle else "sequential"
        indices = self.epoch(number).indices
        return len(indices), f"function:{hashlib.sha256(indices.tobytes()).hexdigest()[:16]}"

    def _checked(self, given: Any, epoch: int) -> NDArray[np.int64]:
        try:
            indices = np.asarray(given if hasattr(given, "__array__") else list(given))
        except (TypeError, ValueError):
            indices = np.asarray(None)
        if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
            raise LoaderError(f"order({epoch}) must give a flat sequence of whole numbers")
        outside = indices[(indices < 0) | (indices >= self.size)]
        if len(outside):
            raise LoaderError(
                f"order({epoch}) gave index {outside[0]}, outside 0 to {self.size - 1}"
            )
        return indices.astype(np.int64)


def _repeat_numbers(indices: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each entry, how often its index came before."""
    by_index = np.argsort(indices, kind="stable")
    ordered = indices[by_index]
    repeats = np.empty_like(indices)
    repeats[by_index] = np.arange(len(indices)) - np.searchsorted(ordered, ordered)
    return repeats


@dataclass(frozen=True)
class Sharding:
    """How the global order is cut into steps, and each step into ranks."""

    batch_size: int
    drop_last: bool
    rank: int = 0
    world_size: int = 1

    def steps(self, samples: int) -> int:
        full, rest = divmod(max(samples, 0), self.batch_size * self.world_size)
        return full + (rest > 0 and not self.drop_last)

    def after(self, offset: int, length: int) -> int:
        """The offset after the step at `offset`; `length` if that step is the last."""
        offset += self.batch_size * self.world_size
        return offset if self.steps(length - offset) else length

    def items(self, epoch: Epoch, offset: int) -> list[Item]:
        """This rank's rows of the step at `offset`."""
        count = min(self.batch_size * self.world_size, len(epoch) - offset)
        each, extra = divmod(count, self.world_size)
        start = offset + self.rank * each + min(self.rank, extra)
        items = epoch.items(start, start + each + (self.rank < extra))
        return items or [epoch.filler(Item(len(epoch), self.rank, False), 0)]
