"""A script that reads the parts of an LMDB that the trainer is about to read.

LMDB trusts its pages, so a damaged file can kill the process that reads it. A worker that dies is
replaced, but the trainer must not die, so this goes first. It imports nothing of gpuload's.
"""

import sys
from itertools import islice

FIRST_RECORDS = 8


def _touch(path: str) -> None:
    import lmdb

    with lmdb.open(path, subdir=False, readonly=True, lock=False).begin() as transaction:
        if transaction.get(b"__keys__") is None:
            for _ in transaction.cursor().iternext(values=False):
                pass
        for _ in islice(transaction.cursor(), FIRST_RECORDS):
            pass
        for number in range(FIRST_RECORDS):
            transaction.get(b"%d" % number)  # old keys are unpadded, and so sort differently


if __name__ == "__main__":
    _touch(sys.argv[1])
