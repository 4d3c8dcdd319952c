"""Which samples make up each step of an epoch: a pure function of seed, epoch and options."""

import abc
import hashlib
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from numpy.typing import NDArray

from gpuload._base import checks
from gpuload._base.errors import LoaderError

# Independent random streams under one seed.
_SHUFFLE, _FILLER, _STEP = 0, 2, 3


def _generator(seed: int, stream: int, *key: int) -> np.random.Generator:
    return np.random.Generator(
        np.random.PCG64(np.random.SeedSequence(seed, spawn_key=(stream, *key)))
    )


class _SampleSeed(ISpawnableSeedSequence):
    """A hash of the sample's key. NumPy's own mixing costs more than a small picture's plan."""

    def __init__(self, *key: int) -> None:
        self._key = key
        self._children: np.random.SeedSequence | None = None

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        digest = hashlib.blake2b(struct.pack("<4Q", *self._key)).digest()
        return np.frombuffer(digest, dtype, n_words)

    def spawn(self, n_children: int) -> Any:
        self._children = self._children or np.random.SeedSequence(self._key)
        return self._children.spawn(n_children)


def sample_rng(seed: int, epoch: int, index: int, repeat: int) -> np.random.Generator:
    bits: Any = np.random.PCG64  # its stubs admit only NumPy's own seed sequence
    return np.random.Generator(bits(_SampleSeed(seed, epoch, index, repeat)))


class Position(NamedTuple):
    """A place in the stream: `offset` samples of `epoch` are consumed, over all ranks."""

    epoch: Annotated[int, msgspec.Meta(ge=0)]
    offset: Annotated[int, msgspec.Meta(ge=0)]


class Item(NamedTuple):
    """One row of a batch."""

    sample: int
    repeat: int
    valid: bool


_item_of = partial(tuple.__new__, Item)  # `Item(...)` is a call in Python, and this is not


class Step(NamedTuple):
    """One rank's rows of a step, and how many a full one has."""

    items: list[Item]
    full_rows: int
    bucket: int | None = None


@dataclass(frozen=True)
class Epoch:
    """The global order of one epoch."""

    seed: int
    number: int
    indices: NDArray[np.int64] | range  # The stored order takes no memory, however long it is.
    repeats: NDArray[np.int64] | None = None
    valid: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def describe(self) -> tuple[int, str]:
        """As `Ordering.describe`, for an order that a function gave."""
        digest = hashlib.sha256(np.asarray(self.indices).tobytes())
        return len(self), f"function:{digest.hexdigest()[:16]}"

    def items(self, start: int, stop: int) -> list[Item]:
        part = self.indices[start:stop]
        indices = part if isinstance(part, range) else part.tolist()
        repeats = [0] * len(indices) if self.repeats is None else self.repeats[start:stop].tolist()
        valid = [True] * len(indices) if self.valid is None else self.valid[start:stop].tolist()
        return list(map(_item_of, zip(indices, repeats, valid, strict=True)))

    def step(self, offset: int, sharding: "Sharding") -> Step:
        return Step(sharding.items(self, offset), sharding.batch_size)

    def step_rng(self, offset: int, rank: int) -> np.random.Generator:
        """For what is drawn once for a rank's batch."""
        return _generator(self.seed, _STEP, self.number, offset, rank)

    @property
    def fillers(self) -> int:
        """The attempts that it takes to reach every sample."""
        return len(self.indices)

    def filler(self, replaced: Item, attempt: int) -> Item:
        """A stand-in for `replaced`. Successive attempts reach every sample of the epoch."""
        rng = _generator(self.seed, _FILLER, self.number, replaced.sample, replaced.repeat)
        # A prime stride leaves a run of bad neighbours quickly.
        count = len(self.indices)
        stride = next(prime for prime in (7919, 104729, 1299709) if count % prime)
        position = (int(rng.integers(count)) + attempt * stride) % count
        return Item(int(self.indices[position]), 0, False)


class OrderRequest(NamedTuple):
    """`step` is the global batch size, and `rng` is seeded from `seed` and `epoch`."""

    seed: int
    epoch: int
    shuffle: bool
    step: int
    drop_last: bool
    rng: np.random.Generator


class Arrangement(abc.ABC):
    """A source's own order. `name` goes into the saved state.

    One that `groups` samples into steps may depend on the step size; any other must not.
    """

    name: str
    groups: bool

    @abc.abstractmethod
    def length(self, step: int, drop_last: bool) -> int:
        """The rows of every epoch, fillers included."""

    @abc.abstractmethod
    def order(self, request: OrderRequest) -> tuple[NDArray[np.int64], NDArray[np.bool_] | None]:
        """The indices of an epoch and, if it has fillers, which rows are valid."""


class Grouping(abc.ABC):
    """A way to cut any order into steps of other sizes."""

    @abc.abstractmethod
    def regroup(self, plain: Epoch, sharding: "Sharding") -> Epoch: ...

    @abc.abstractmethod
    def describe(self, name: str, sharding: "Sharding") -> tuple[int, str]:
        """As `Ordering.describe`, for an order called `name` that has each sample once."""


@dataclass(frozen=True)
class Ordering:
    """At most one of `function`, `window` and `arrangement` is set."""

    size: int
    seed: int
    shuffle: bool
    function: Callable[[int], Any] | None = None
    window: int | None = None
    arrangement: Arrangement | None = None
    grouping: Grouping | None = None

    @property
    def is_random(self) -> bool:
        return self.shuffle or self.function is not None

    def epoch(self, number: int, sharding: "Sharding") -> Epoch:
        plain = self._plain_epoch(number, sharding)
        return self.grouping.regroup(plain, sharding) if self.grouping else plain

    def _plain_epoch(self, number: int, sharding: "Sharding") -> Epoch:
        if self.function is not None:
            indices = self._checked(self.function(number), number)
            return Epoch(self.seed, number, indices, _repeat_numbers(indices))
        rng = _generator(self.seed, _SHUFFLE, number)
        if self.arrangement is not None:
            indices, valid = self.arrangement.order(
                OrderRequest(
                    self.seed, number, self.shuffle, sharding.step, sharding.drop_last, rng
                )
            )
            return Epoch(self.seed, number, indices, valid=valid)
        if self.window is not None:
            keys = np.arange(self.size) + rng.uniform(0, self.window, self.size)
            return Epoch(self.seed, number, np.argsort(keys, kind="stable"))
        if self.shuffle:
            return Epoch(self.seed, number, rng.permutation(self.size))
        return Epoch(self.seed, number, range(self.size))

    def describe(self, number: int, sharding: "Sharding") -> tuple[int, str]:
        """The length of an epoch, and a name for its ordering that a saved state must match.

        The name of an order that groups samples ends in "@step/length".
        """
        if self.function is not None:
            return self.epoch(number, sharding).describe()
        name = "shuffled" if self.shuffle else "sequential"
        name = name if self.window is None else f"window:{self.window}"
        if self.grouping is not None:
            return self.grouping.describe(name, sharding)
        if self.arrangement is None:
            return self.size, name
        length = self.arrangement.length(sharding.step, sharding.drop_last)
        grouping = f"@{sharding.step}/{length}" if self.arrangement.groups else ""
        return length, f"{name}:{self.arrangement.name}{grouping}"

    def _checked(self, given: Any, epoch: int) -> NDArray[np.int64]:
        if (indices := checks.as_indices(given)) is None:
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

    @property
    def step(self) -> int:
        return self.batch_size * self.world_size

    def steps(self, samples: int) -> int:
        full, rest = divmod(max(samples, 0), self.step)
        return full + (rest > 0 and not self.drop_last)

    def after(self, offset: int, length: int) -> int:
        """The offset after the step at `offset`; `length` if that step is the last."""
        offset += self.step
        return offset if self.steps(length - offset) else length

    def items(self, epoch: Epoch, offset: int) -> list[Item]:
        """This rank's rows of the step at `offset`."""
        count = min(self.step, len(epoch) - offset)
        each, extra = divmod(count, self.world_size)
        start = offset + self.rank * each + min(self.rank, extra)
        items = epoch.items(start, start + each + (self.rank < extra))
        return items or [epoch.filler(Item(len(epoch), self.rank, False), 0)]
