"""A long list of paths in little memory."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, overload

import numpy as np


class PathList(Sequence[str]):
    """Paths as one block of bytes, which forked workers share without ever writing to it.

    Each name is joined to `root`, so an absolute one stands as it is.
    """

    def __init__(self, root: str, names: Iterable[str]) -> None:
        self.root = root
        self.packed = os.fsencode("\0".join([*names, ""]))
        ends = np.flatnonzero(np.frombuffer(self.packed, np.uint8) == 0)
        self._ends = ends.astype(np.uint32) if len(self.packed) < 2**32 else ends

    def __len__(self) -> int:
        return len(self._ends)

    def name(self, index: int) -> str:
        """The path as seen from the root."""
        index = range(len(self))[index]
        start = self._ends[index - 1] + 1 if index else 0
        return os.fsdecode(self.packed[start : self._ends[index]])

    def names(self) -> list[str]:
        return os.fsdecode(self.packed).split("\0")[:-1]

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        return os.path.join(self.root, self.name(index))

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 4 else f"[{self[0]!r}, ... {len(self) - 1} more]"
