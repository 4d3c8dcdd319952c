"""Records as the sums that the mean and deviation of their features are made from."""

from contextlib import suppress
from typing import Any

import numpy as np

from gpuload._base.errors import BadData
from gpuload._sample.request import SampleContext
from gpuload._sources.items.clip import Item
from gpuload._sources.items.values import as_array
from gpuload._sources.records.naming import listing
from gpuload._sources.records.records import Records
from gpuload._sources.source import Source

_RECORDS_TRIED = 64


class Summaries(Source):
    """Gives, for each feature in turn, a record's rows, their mean and their squared deviations."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self.dimensions = _dimensions(records)

    def __len__(self) -> int:
        return len(self._records)

    def _name(self, index: int) -> str:
        return self._records._name(index)

    def _fingerprint(self) -> str:
        return self._records._fingerprint()

    def _item(self, index: int, context: SampleContext) -> Item:
        values, item = self._records._values(index), {}
        for position, (name, width) in enumerate(self.dimensions.items()):
            array = np.atleast_1d(as_array(name, values.get(name)))
            if array.size and array.shape[-1] != width:
                raise BadData(f"{name!r} has shape {array.shape}, not {width} dimensions")
            if not np.isfinite(array).all():
                raise BadData(f"{name!r} holds NaN or infinity")
            rows = array.reshape(-1, width).astype(np.float64)
            mean = rows.sum(axis=0) / max(len(rows), 1)
            summary = np.full(width, len(rows)), mean, np.square(rows - mean).sum(axis=0)
            item[str(position)] = np.stack(summary)
        return item


def _dimensions(records: Records) -> dict[str, int]:
    """Returns the width of each feature of the first record that has any."""
    cause = ""
    for values in records._scan(_RECORDS_TRIED):
        if isinstance(values, BadData):
            cause = str(values)
        elif found := {name: n for name, value in values.items() if (n := _width(name, value))}:
            return found
        else:
            cause = f"it has only {listing(values)}; for images or video, give --pixels"
    raise ValueError(f"{records._name(0)} has no features to measure: {cause}")


def _width(name: str, value: Any) -> int:
    """Returns a feature's width, or 0 for another value. A column of bytes is an encoded image."""
    with suppress(BadData):
        array = np.atleast_1d(as_array(name, value))
        whole_numbers = array.dtype.kind in "iu" and array.ndim > 1 and array.shape[1:] != (1,)
        if name != "label" and array.size and (array.dtype.kind == "f" or whole_numbers):
            return array.shape[-1]
    return 0
