"""The mean and deviation of each dimension of records' features, worked out in the workers."""

import numpy as np
from numpy.typing import NDArray

from gpuload._base.progress import progress_bar
from gpuload._sources.records.records import Records
from gpuload._sources.records.summaries import Summaries
from gpuload._tools import streaming

_BATCH_SIZE = 32


def _merged(summaries: NDArray[np.float64]) -> NDArray[np.float64]:
    """Merges summaries. Unlike sums of squares, this keeps its digits under a large mean."""
    rows, means, squares = summaries.transpose(1, 0, 2)
    total = rows.sum(axis=0)
    mean = (rows * means).sum(axis=0) / np.maximum(total, 1)
    return np.stack([total, mean, (squares + rows * np.square(means - mean)).sum(axis=0)])


def measure(records: Records, workers: int | None) -> tuple[int, dict[str, dict[str, list[float]]]]:
    """Returns the number of records that could be read, and each feature's mean and deviation."""
    source = Summaries(records)
    totals = {name: np.zeros((3, width)) for name, width in source.dimensions.items()}
    used = 0
    with (
        streaming.open_loader(
            source, batch_size=_BATCH_SIZE, device="cpu", framework="numpy", num_workers=workers
        ) as loader,
        progress_bar("Reading", len(records)) as advance,
    ):
        for batch in loader:
            valid = batch["valid"]
            for position, (name, total) in enumerate(totals.items()):
                totals[name] = _merged(np.concatenate([total[None], batch[str(position)][valid]]))
            used += int(valid.sum())
            advance(len(valid))
    return used, {
        name: {"mean": mean.tolist(), "std": np.sqrt(squares / np.maximum(rows - 1, 1)).tolist()}
        for name, (rows, mean, squares) in totals.items()
    }
