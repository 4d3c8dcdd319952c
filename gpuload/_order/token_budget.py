"""`TokenBudget`: batches that are filled up to a number of tokens."""

from itertools import pairwise
from typing import Any

import numpy as np

from gpuload._base import checks
from gpuload._order import streams
from gpuload._plan.frames import Numbers

Packing = tuple[Numbers, Numbers]  # the samples, batch after batch, and the edges of the batches

# A batch that is this full by chance is kept. Later epochs ask for more than the first, which sets
# the number of batches, so that they seldom need more batches than it.
_FULL_AT_FIRST, _FULL_IN_AN_EPOCH = 0.985, 0.988
_ATTEMPTS = 4
_MOST_SIZES = 2**16 - 1  # A larger budget is fitted in coarser units.
_SHARE_A_WAVE = 1 / 6  # of the batches that are still to be filled
_SHORT_AND_LONG = np.array([0.3, 0.99])  # as quantiles


class TokenBudget:
    """A `batch_sampler` that gives each sample once, in batches of at most `budget` tokens.

    Every epoch has the same number of batches, since training frameworks count on that. The one
    exception is a `Mixture` with weights: there it packs the samples that each epoch draws.

    Args:
        tokens: The length of each sample, in any unit.
        budget: The most tokens of a batch. A sample that has more is refused.
        shuffle: Draw other batches in each epoch, and let the samplers of frames draw at random.
            Without it every epoch has the same batches, but not in the stored order.
        seed: With the epoch, it fixes the batches.

    >>> gpuload.TokenBudget([6, 5, 4, 3, 2], 10, shuffle=False)(0)
    [[0, 2], [1, 3, 4]]
    """

    def __init__(self, tokens: Any, budget: int, *, shuffle: bool = True, seed: int = 0) -> None:
        self.budget = checks.whole("budget", budget, most=2**31 - 1)
        self.shuffle = checks.flag("shuffle", shuffle)
        self.seed = checks.whole("seed", seed, least=0, most=2**64 - 1)
        if (lengths := checks.as_indices(tokens)) is None:
            raise TypeError(f"tokens must hold a whole number for each sample, not {tokens!r:.60}")
        if not len(lengths) or lengths.min() < 0:
            raise ValueError("tokens must hold a length of 0 or more for each sample")
        if len(over := np.flatnonzero(lengths > self.budget)):
            raise ValueError(
                f"{len(over):,} of {len(lengths):,} samples are over the budget of {budget:,} "
                f"tokens, such as sample {over[0]} with {lengths[over[0]]:,}; raise budget to "
                f"{lengths.max():,}, or shorten them or leave them out"
            )
        self.tokens = lengths.astype(np.int64)
        rng = streams.generator(self.seed, streams.PACKING)
        line = rng.permutation(len(lengths)) if self.shuffle else np.arange(len(lengths))
        self._first = _packed(self.tokens, line, self.budget, _FULL_AT_FIRST, rng)

    def __len__(self) -> int:
        """Count the batches of an epoch."""
        return len(self._first[1]) - 1

    def __call__(self, epoch: int) -> list[list[int]]:
        """Give the batches of an epoch, for all ranks."""
        indices, edges = self._plan(checks.whole("epoch", epoch, least=0))
        flat = indices.tolist()
        return [flat[start:stop] for start, stop in pairwise(edges.tolist())]

    def _plan(self, epoch: int) -> Packing:
        indices, edges = self._first
        if not self.shuffle:
            return _reordered(indices, edges, np.argsort(indices[edges[:-1]]))
        rng = streams.generator(self.seed, streams.PACKING, epoch)
        for _ in range(_ATTEMPTS if epoch else 0):
            line = rng.permutation(len(self.tokens))
            packing = _packed(self.tokens, line, self.budget, _FULL_IN_AN_EPOCH, rng)
            if len(packing[1]) <= len(edges):
                indices, edges = packing
                break
        is_edge = np.zeros(len(indices) + 1, bool)
        is_edge[edges] = True
        cuts = rng.choice(np.flatnonzero(~is_edge), len(self) + 1 - len(edges), replace=False)
        is_edge[cuts] = True
        return _reordered(indices, np.flatnonzero(is_edge), rng.permutation(len(self)))


def _reordered(indices: Numbers, edges: Numbers, order: Numbers) -> Packing:
    """Give these batches of a packing, in this order."""
    rows = np.diff(edges)[order]
    new = np.append(0, np.cumsum(rows))
    return indices[np.repeat(edges[order] - new[:-1], rows) + np.arange(new[-1])], new


def _packed(
    tokens: Numbers, line: Numbers, budget: int, full: float, rng: np.random.Generator
) -> Packing:
    """Cut `line` into batches, and pack those again that are less than `full`."""
    before = np.append(0, np.cumsum(tokens[line]))
    ends = before.searchsorted(before + budget, side="right").data
    cuts, cut, count = [0], 0, len(line)
    while cut < count:
        cuts.append(cut := ends[cut] - 1)
    edges = np.array(cuts)
    rows, is_full = np.diff(edges), np.diff(before[edges]) >= full * budget
    if is_full[:-1].all():
        return line, edges
    is_kept = np.repeat(is_full, rows)
    rest = line[~is_kept]
    batches = _fitted(tokens[rest], budget, rng)
    # With the place added, a plain sort is stable, and several times as fast as `argsort`.
    places = np.sort(batches << 32 | np.arange(len(rest))) & 0xFFFFFFFF
    rows = np.append(rows[is_full], np.bincount(batches))
    return np.append(line[is_kept], rest[places]), np.append(0, np.cumsum(rows))


def _fitted(tokens: Numbers, budget: int, rng: np.random.Generator) -> Numbers:
    """Give each sample a batch. Batches are filled in waves, from a count of each size."""
    unit = -(-budget // _MOST_SIZES)
    capacity = budget // unit
    sizes = np.clip(-(-tokens // unit), 1, capacity).astype(np.uint16)
    left = np.bincount(sizes)
    takers, taken, opened = [], [], 0
    while total := int(left @ np.arange(len(left))):
        count = int(total / capacity * _SHARE_A_WAVE) + 1
        batches, room = opened + np.arange(count), np.full(count, capacity)
        opened += count
        while len(batches):
            served, size = _next_sizes(left, room, capacity, rng)
            batches, room = batches[served], room[served] - size
            left -= np.bincount(size, minlength=len(left))
            takers.append(batches)
            taken.append(size.astype(np.uint16))
    found = np.empty(len(sizes), np.int64)
    by_size = np.argsort(np.concatenate(taken), kind="stable")
    found[np.argsort(sizes, kind="stable")] = np.concatenate(takers)[by_size]
    return found


def _next_sizes(
    left: Numbers, room: Numbers, capacity: int, rng: np.random.Generator
) -> tuple[Numbers, Numbers]:
    """Give the batches that can take one more of the samples `left`, and the size that each takes.

    A batch begins with the longest sample, and ends with the longest that fits. Those between are
    drawn, so that samples of all sizes remain to end other batches with.
    """
    fitting = np.cumsum(left)
    short, long = fitting.searchsorted(fitting[-1] * _SHORT_AND_LONG)
    leaving_room = fitting.take(room - short, mode="clip")
    draws = (long < room) & (room < capacity) & (leaving_room > 0)
    longest = fitting.take(room, mode="clip") - 1
    wanted = np.where(draws, rng.random(len(room)) * leaving_room, longest).astype(np.int64)
    # Where several want one sample, all but the last get the next shorter ones.
    served, turn = np.argsort(wanted, kind="stable"), np.arange(len(room))
    place = np.minimum.accumulate((wanted[served] - turn)[::-1])[::-1] + turn
    return served[place >= 0], fitting.searchsorted(place[place >= 0], side="right")
