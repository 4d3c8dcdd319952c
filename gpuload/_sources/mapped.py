"""Any object with `__len__` and `__getitem__`, as a source."""

import random
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base import dtypes
from gpuload._base.errors import BadData
from gpuload._sources.sample import Sample
from gpuload._sources.source import Source


def as_source(source: Any) -> Source:
    if isinstance(source, Source):
        return source
    if isinstance(source, str | bytes) or not (
        hasattr(source, "__len__") and hasattr(source, "__getitem__")
    ):
        raise TypeError(
            "source must be gpuload.Clips(...), or an object with __len__ and a __getitem__ that "
            f"returns a dict of arrays and numbers; not {source!r:.80}"
        )
    return Mapped(source)


def seed_global_generators(rng: np.random.Generator) -> None:
    """So that code which draws from Python, NumPy or torch is repeatable for each sample."""
    python_seed, numpy_seed, torch_seed = rng.integers(2**32, size=3).tolist()
    random.seed(python_seed)
    np.random.seed(numpy_seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(torch_seed)


def as_array(name: str, value: Any) -> NDArray[Any]:
    """Python floats become float32; everything else keeps its type."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadData(f"the field {name!r} cannot be read as an array: {error}") from None
    if array.dtype.name not in dtypes.ARRAY_DTYPES:
        raise BadData(f"the field {name!r} must hold numbers, not {value!r:.60}; leave it out")
    if array.dtype.kind == "f" and not hasattr(value, "dtype"):
        return array.astype(np.float32)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def add_value(sample: Sample, name: str, value: Any) -> None:
    array = as_array(name, value)
    if name == "label":
        sample.add_label(array.astype(np.float32 if array.dtype.kind == "f" else np.int64))
    else:
        sample.add(name, array, "array" if array.ndim else "small")


class Mapped(Source):
    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self._length = len(dataset)

    def __len__(self) -> int:
        return self._length

    def _name(self, index: int) -> str:
        return f"{type(self._dataset).__name__}[{index}]"

    def _fingerprint(self) -> str:
        return f"{type(self._dataset).__name__}:{len(self)}"

    def _load(self, index: int, sample: Sample) -> None:
        seed_global_generators(sample.rng)
        item = self._dataset[index]
        if not isinstance(item, Mapping) or not all(isinstance(name, str) for name in item):
            raise BadData(
                f"__getitem__ must return a dict from names to arrays and numbers, not {item!r:.60}"
            )
        for name, value in item.items():
            add_value(sample, name, value)
