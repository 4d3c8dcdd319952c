"""The largest pictures and videos that are read, and the files that may be opened."""

import os
import stat
from typing import BinaryIO

from gpuload import _native
from gpuload._base.errors import BadData

MAX_PIXELS = 80_000_000
MAX_PACKETS = 20_000_000


def check_size(width: int, height: int) -> None:
    if max(width, height) > _native.MAX_SIDE or width * height > MAX_PIXELS:
        raise BadData(
            f"the picture is {width}x{height}, past the limit of {_native.MAX_SIDE} pixels a side "
            f"and {MAX_PIXELS:,} in all; store it smaller"
        )


def open_regular(path: str, name: str) -> BinaryIO:
    """Opens for reading. A pipe or a device, which might never answer, is refused as `name`."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise BadData(f"{name} is not a regular file")
    return open(descriptor, "rb")
