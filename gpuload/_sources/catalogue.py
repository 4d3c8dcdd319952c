"""The list of a data set's clips, with their labels."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._sources.paths import PathList


@dataclass
class Catalogue:
    """`labels` has a row for each path: int64 classes, or float32 targets.

    `spans` has (start, stop) for each path, with stop excluded and inf for "to the end". They count
    frames from 0, or seconds from the first frame if `spans_in_seconds`.
    """

    paths: PathList
    labels: NDArray[Any] | None = None
    classes: list[str] = field(default_factory=list)
    spans: NDArray[np.float64] | None = None
    spans_in_seconds: bool = False

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self.paths.packed)
        for table in (self.labels, self.spans):
            digest.update(b"" if table is None else table.tobytes())
        return digest.hexdigest()[:16]


def from_paths(paths: Sequence[Any]) -> Catalogue:
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(
                f"a list source holds paths, not {path!r}; give labels with labels=[...]"
            )
    if not paths:
        raise ValueError("the list of paths is empty")
    absolute = [os.path.abspath(path) for path in paths]
    root = os.path.commonpath([os.path.dirname(path) for path in (min(absolute), max(absolute))])
    skip = len(os.path.join(root, ""))
    return Catalogue(PathList(root, (path[skip:] for path in absolute)))


def label_table(labels: Any, count: int) -> tuple[NDArray[Any], list[str]]:
    """The table and class names for a `labels=` argument: numbers, rows of them, or names."""
    try:
        table = np.asarray(labels)
    except ValueError:
        raise ValueError("the rows of labels must all have the same length") from None
    if table.ndim == 0 or table.dtype.kind not in "iubfU":
        raise TypeError(f"labels must be a list of numbers or class names, not {labels!r:.80}")
    if len(table) != count:
        raise ValueError(f"there are {count} clips but {len(table)} labels; give one for each")
    if table.dtype.kind == "U" and table.ndim == 1:
        names, numbers = np.unique(table, return_inverse=True)
        return numbers.astype(np.int64), names.tolist()
    is_class = table.ndim == 1 and table.dtype.kind != "f"
    return table.astype(np.int64 if is_class else np.float32), []
