"""Files in memory. conda's Pythons are built for an old glibc, so `os` and `fcntl` lack these."""

import ctypes
import fcntl
import os

_create = ctypes.CDLL(None, use_errno=True).memfd_create
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 2, 4


def create(name: str) -> int:
    descriptor = _create(f"gpuload-{name}".encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return descriptor


def fix_size(descriptor: int) -> None:
    fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW)
