"""Which kinds of stream the GPU's video engines are trusted with."""

import mmap

import numpy as np

_PLACES = 1 << 16


class Verdicts:
    """Make it before the workers are forked. The loader process writes, and they read.

    An entry is one word, so it is never seen half written. Where two kinds share a place, the
    earlier is forgotten, and is proved again.
    """

    def __init__(self) -> None:
        self._words = np.frombuffer(mmap.mmap(-1, 8 * _PLACES), np.int64)

    def __getitem__(self, kind: int) -> bool | None:
        word = int(self._words[kind % _PLACES])
        return bool(word & 1) if word >> 1 == kind else None

    def __setitem__(self, kind: int, trusted: bool) -> None:
        self._words[kind % _PLACES] = kind << 1 | trusted
