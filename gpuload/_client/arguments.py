"""The arguments of `Loader` that must fit its source."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from gpuload._base import checks
from gpuload._order.blended import Blended, blend_of, is_proportioned
from gpuload._order.by_tokens import ByTokens
from gpuload._order.ordering import AsOrdered, Ordering
from gpuload._order.orders import GivenBatches, GivenOrder, LocalShuffle, Order
from gpuload._order.token_budget import TokenBudget
from gpuload._plan.mixing import Mixing
from gpuload._sources.source import OnItems, Source
from gpuload._worker.collating import Collate


def checked_ordering(
    source: Source, seed: int, shuffle: Any, window: Any, order: Any, batch_sampler: Any
) -> Ordering:
    if order is not None and not callable(order):
        raise TypeError(
            "order must be a function from epoch to indices, such as lambda epoch: [0, 2], "
            f"not {order!r:.60}"
        )
    if batch_sampler is not None and not callable(batch_sampler):
        raise TypeError(
            "batch_sampler must be a function from epoch to batches of indices, such as "
            f"lambda epoch: [[0, 2], [1]], not {batch_sampler!r:.60}"
        )
    if window is not None:
        window = checks.whole("shuffle_window", window)
    shuffle = checks.flag("shuffle", shuffle) or window is not None
    if shuffle and order is not None:
        raise ValueError("order takes the place of shuffle; give only one of them")
    if batch_sampler is not None and (shuffle or order is not None):
        raise ValueError("batch_sampler sets the order too; leave out shuffle and order")
    budget = _checked_budget(batch_sampler, len(source))
    own = source._ordering(shuffle if budget is None else budget.shuffle)
    if order is None and window is None and batch_sampler is None:
        return own
    if (blend := blend_of(own)) and blend.separate:
        raise ValueError(
            "a mixture with separate=True makes its own steps, so it takes no order, "
            "shuffle_window or batch_sampler; use shuffle=True, or leave out separate"
        )
    if is_proportioned(own):
        if budget is not None:
            return own.cut_by(ByTokens(budget), seed)
        raise ValueError(
            "a mixture with weights sets the order itself, so it takes no order or shuffle_window, "
            "and no batch_sampler but a TokenBudget; use shuffle=True, or leave out the weights"
        )
    if not own.batcher.takes_any_order:
        raise ValueError(
            "this source groups its samples into batches, so it takes neither order nor "
            "shuffle_window nor batch_sampler; use shuffle=True, or make the source without the "
            "grouping"
        )
    if batch_sampler is not None:
        draws = budget is None or budget.shuffle
        batches = GivenBatches(len(source), shuffle=draws, function=batch_sampler)
        return Ordering(batches, AsOrdered(), own.row_order)
    if order is None:
        other: Order = LocalShuffle(len(source), shuffle=True, window=window)
    else:
        other = GivenOrder(len(source), shuffle=True, function=order)
    return Ordering(other, own.batcher, own.row_order)


def _checked_budget(function: Any, size: int) -> TokenBudget | None:
    if not isinstance(function, TokenBudget):
        return None
    if len(function.tokens) != size:
        raise ValueError(
            f"the TokenBudget has the lengths of {len(function.tokens):,} samples, and the source "
            f"has {size:,}; give it one for each"
        )
    return function


def has_batch_sampler(ordering: Ordering) -> bool:
    return isinstance(ordering.order, GivenBatches) or isinstance(ordering.batcher, ByTokens)


def with_batch_size(ordering: Ordering, batch_size: Any) -> tuple[Ordering, int]:
    """Give the ordering, and the positions that a rank's batch takes: 1 if they count batches."""
    if has_batch_sampler(ordering) and batch_size != 1:
        raise ValueError("batch_sampler makes the batches; leave out batch_size")
    if not (isinstance(ordering, Blended) and ordering.blend.separate):
        if isinstance(batch_size, Mapping):
            raise TypeError("a dict as batch_size needs a Mixture with separate=True")
        return ordering, checks.whole("batch_size", batch_size)
    names = [member.name for member in ordering.blend.members]
    sizes = batch_size if isinstance(batch_size, Mapping) else dict.fromkeys(names, batch_size)
    if sizes.keys() != set(names):
        raise ValueError(f"batch_size must have a number for each of {names}, not {list(sizes)}")
    members = tuple(
        msgspec.structs.replace(member, rows=checks.whole("batch_size", sizes[member.name]))
        for member in ordering.blend.members
    )
    return replace(ordering, blend=msgspec.structs.replace(ordering.blend, members=members)), 1


def usual_rows(ordering: Ordering) -> int | None:
    """Give a usual batch size, if the order makes the batches. The user's are checked by that."""
    if (blend := blend_of(ordering)) and blend.separate:
        return min(member.rows for member in blend.members)
    if isinstance(ordering.batcher, ByTokens):
        return ordering.order.size // len(ordering.batcher.budget)
    if not isinstance(order := ordering.order, GivenBatches):
        return None
    if isinstance(order.function, TokenBudget):
        return order.size // len(order.function)
    epoch = order.epoch(0, 0, np.random.default_rng(0))
    return max(len(epoch.indices) // max(len(epoch), 1), 1)


def checked_collate(source: Source, collate: Any) -> Collate | None:
    own = source._schema().collate
    if collate is not None and not callable(collate):
        raise TypeError(
            f"collate must be a function from a list of rows to a dict, not {collate!r:.60}"
        )
    if collate is not None and isinstance(own, OnItems):
        raise ValueError("both Samples and Loader have a collate function; give only one of them")
    return own if collate is None else collate


def check_mixing(mixing: Mixing, source: Source, rows: int) -> None:
    """Refuse what is known not to mix without loading a sample."""
    mixing.check_batch(rows)
    if source._schema().pixels == ():
        raise ValueError("this source has no pixel field for MixUp or CutMix to act on")
    source._check_mixing(mixing)
