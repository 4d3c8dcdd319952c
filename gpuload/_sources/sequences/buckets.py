"""An order whose batches hold sequences of similar length."""

import numpy as np
from numpy.typing import NDArray

from gpuload._plan.order import Arrangement, OrderRequest

# Lengths are blurred by this share before sorting, so that a sample meets new neighbours in each
# epoch. The padding that this adds is about the same share.
_BLUR = 0.03


class Buckets(Arrangement):
    """Shuffled, the batches come in random order; otherwise the longest come first."""

    name = "buckets"
    groups = True

    def __init__(self, lengths: NDArray[np.int64]) -> None:
        self._lengths = lengths

    def length(self, step: int, drop_last: bool) -> int:
        return len(self._lengths)

    def order(self, request: OrderRequest) -> tuple[NDArray[np.int64], None]:
        if not request.shuffle:
            return np.argsort(-self._lengths, kind="stable"), None
        count, rng = len(self._lengths), request.rng
        ranked = np.argsort((self._lengths + 1) * rng.uniform(1 - _BLUR, 1 + _BLUR, count))
        # The short step may be dropped, so it is cut from a new place in each epoch.
        short = count % request.step
        start = int(rng.integers(count - short + 1))
        last = slice(start, start + short)
        steps = np.delete(ranked, last).reshape(-1, request.step)
        return np.concatenate([rng.permutation(steps).ravel(), ranked[last]]), None
