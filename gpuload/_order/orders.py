"""The orders in which an epoch may take its samples."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpuload._base import checks
from gpuload._base.errors import LoaderError
from gpuload._order.epoch import Epoch, batches_between
from gpuload._order.passes import Permutation
from gpuload._order.token_budget import TokenBudget


@dataclass(frozen=True)
class Order:
    """Every sample once, as stored or shuffled. Subclasses give other orders.

    `shuffle` also makes the samplers of frames draw at random.
    """

    size: int
    shuffle: bool = False
    is_given: ClassVar[bool] = False  # by the user, so its length and name may differ by epoch
    is_sources_own: ClassVar[bool] = False  # so the source knows which samples are coming

    def epoch(self, seed: int, number: int, rng: np.random.Generator) -> Epoch:
        """Give the samples of an epoch. `rng` is seeded from `seed` and `number`."""
        return Epoch(seed, number, rng.permutation(self.size) if self.shuffle else range(self.size))

    def name(self, epoch: Epoch) -> str:
        """Give its name in a saved state. Only an order that `is_given` looks at the epoch."""
        return "shuffled" if self.shuffle else "sequential"

    def held(self) -> "Order":
        """Give the order to use where all of an epoch's indices are needed at once."""
        return self


class ComputedShuffle(Order):
    """A shuffle that takes no memory, since it computes the sample at each place."""

    def epoch(self, seed: int, number: int, rng: np.random.Generator) -> Epoch:
        return Epoch(seed, number, Permutation(self.size, f"{seed}:{number}"))

    def name(self, epoch: Epoch) -> str:
        return "shuffled by position"

    def held(self) -> Order:
        return Order(self.size, self.shuffle)


@dataclass(frozen=True, kw_only=True)
class LocalShuffle(Order):
    """Each sample comes fewer than `window` places from where it is stored."""

    window: int

    def epoch(self, seed: int, number: int, rng: np.random.Generator) -> Epoch:
        keys = np.arange(self.size) + rng.uniform(0, self.window, self.size)
        return Epoch(seed, number, np.argsort(keys, kind="stable"))

    def name(self, epoch: Epoch) -> str:
        return f"window:{self.window}"


@dataclass(frozen=True, kw_only=True)
class GivenOrder(Order):
    """The indices that the user's function gives for each epoch."""

    function: Callable[[int], Any]
    is_given = True

    def epoch(self, seed: int, number: int, rng: np.random.Generator) -> Epoch:
        if (indices := checks.as_indices(self.function(number))) is None:
            raise LoaderError(f"order({number}) must give a flat sequence of whole numbers")
        indices = self._inside(indices, f"order({number})")
        return Epoch(seed, number, indices, _repeat_numbers(indices))

    def _inside(self, indices: NDArray[np.integer], call: str) -> NDArray[np.int64]:
        if len(outside := indices[(indices < 0) | (indices >= self.size)]):
            raise LoaderError(f"{call} gave index {outside[0]}, outside 0 to {self.size - 1}")
        return indices.astype(np.int64)

    def name(self, epoch: Epoch) -> str:
        return f"function:{hashlib.sha256(np.asarray(epoch.indices).tobytes()).hexdigest()[:16]}"


class GivenBatches(GivenOrder):
    """The batches that the user's function gives for each epoch."""

    def epoch(self, seed: int, number: int, rng: np.random.Generator) -> Epoch:
        if type(self.function) is TokenBudget:  # whose lists would take five times the memory
            (indices, edges), repeats = self.function._plan(number), None
        else:
            indices, edges = self._flattened(self.function(number), f"batch_sampler({number})")
            repeats = _repeat_numbers(indices)
        return Epoch(seed, number, indices, repeats, batches=batches_between(edges))

    def _flattened(self, given: Any, call: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        try:
            batches = [b.tolist() if hasattr(b, "tolist") else list(b) for b in given]
            indices = checks.as_indices(chain.from_iterable(batches))
        except TypeError:
            indices = None
        if indices is None:
            raise LoaderError(f"{call} must give batches of whole numbers, such as [[0, 2], [1]]")
        if not all(batches):
            raise LoaderError(f"{call} gave an empty batch; leave it out")
        return self._inside(indices, call), np.cumsum([0, *map(len, batches)])

    def name(self, epoch: Epoch) -> str:
        digest = hashlib.sha256(np.asarray(epoch.indices).data)
        digest.update(np.asarray(epoch.batches).data)
        return f"batches:{digest.hexdigest()[:16]}"


def _repeat_numbers(indices: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count, for each entry, how often its index came before."""
    by_index = np.argsort(indices, kind="stable")
    ordered = indices[by_index]
    repeats = np.empty_like(indices)
    repeats[by_index] = np.arange(len(indices)) - np.searchsorted(ordered, ordered)
    return repeats
