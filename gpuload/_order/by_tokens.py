"""Steps that are filled up to a `TokenBudget`, from whichever samples an order has for an epoch."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np

from gpuload._order import streams
from gpuload._order.epoch import Epoch, Sharding, batches_between
from gpuload._order.ordering import Batcher, OrderIdentity
from gpuload._order.orders import Order
from gpuload._order.token_budget import Packing, TokenBudget


@dataclass(frozen=True, eq=False)
class ByTokens(Batcher):
    """Packs each epoch of a weighted mixture, which has other samples than the epoch before."""

    budget: TokenBudget
    counts_batches = True

    def identity(self, name: str, plain: Epoch, sharding: Sharding) -> OrderIdentity:
        places, edges = self._packing(plain)
        digest = int.from_bytes(hashlib.sha256(np.append(places, edges).data).digest()[:6])
        return len(edges) - 1, f"{name}:tokens@{digest}/{len(edges) - 1}"

    def cut(
        self, order: Order, plain: Epoch, sharding: Sharding, rng: np.random.Generator
    ) -> Epoch:
        places, edges = self._packing(plain)
        repeats = None if plain.repeats is None else plain.repeats[places]
        indices = np.asarray(plain.indices)[places]
        return replace(plain, indices=indices, repeats=repeats, batches=batches_between(edges))

    def _packing(self, plain: Epoch) -> Packing:
        """Pack the places of an epoch."""
        whole, tokens = self.budget, self.budget.tokens[np.asarray(plain.indices)]
        seed = int(streams.generator(whole.seed, streams.PACKING, plain.number).integers(2**63))
        return TokenBudget(tokens, whole.budget, shuffle=whole.shuffle, seed=seed)._plan(0)
