"""Small helpers for long columns of cells."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import printable

T = TypeVar("T")


def spread(items: Sequence[T], most: int) -> Sequence[T]:
    """About `most` items, evenly spaced."""
    return items[:: max(len(items) // most, 1)]


def quoted(text: str) -> str:
    return f"'{printable(text if len(text) <= 120 else text[:117] + '...')}'"


def distinct(cells: list[str]) -> tuple[list[str], NDArray[np.int32]]:
    """The different cells in order of appearance, and which of them each cell is."""
    places = {cell: place for place, cell in enumerate(dict.fromkeys(cells))}
    return list(places), np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))
