"""A script that reads the parts of an LMDB that the trainer is about to read.

LMDB trusts its pages, so a damaged file can kill the process that reads it. A worker that dies is
replaced, but the trainer must not die, so this goes first. It imports nothing of gpuload's.

Its input is a pickle: the keys whose values to read, or None for the list of keys.
"""

import mmap
import pickle
import sys
from contextlib import suppress
from typing import Any

KEY_LIST = b"__keys__"


def _touch_key_list(transaction: Any) -> None:
    if not _touch_value(transaction, KEY_LIST):
        for key in transaction.cursor().iternext(values=False):
            bytes(key)


def _touch_value(transaction: Any, key: bytes) -> bool:
    """Reads a byte of each page, and says whether the key is stored."""
    if (value := transaction.get(key)) is not None:
        bytes(value[:: mmap.PAGESIZE]), bytes(value[-1:])
    return value is not None


def _touch(path: str, keys: list[bytes] | None) -> None:
    import lmdb

    environment = lmdb.open(path, subdir=False, readonly=True, lock=False)
    if keys is None:
        _touch_key_list(environment.begin(buffers=True))
    for key in keys or ():
        # The trainer, too, goes on past a record that LMDB refuses.
        with suppress(lmdb.Error), environment.begin(buffers=True) as transaction:
            _touch_value(transaction, key)


if __name__ == "__main__":
    _touch(sys.argv[1], pickle.load(sys.stdin.buffer))
