"""Noticing that a file has changed under a source that holds offsets into it."""

import hashlib
import os
from functools import lru_cache
from typing import NamedTuple

from gpuload._base import files
from gpuload._base.errors import BadData
from gpuload._io.blob import Blob, FileBlob

_KIND = "file-digest-1"
_BLOCKS, _BLOCK_BYTES = 32, 2 << 10


class Pin(NamedTuple):
    """The version of a file that a source was made from.

    A local file also gets a new identity from `chmod` or a hard link, which must not stop a run.
    It then counts as the same file if it still has the same `digest`.
    """

    identity: str
    digest: bytes

    @classmethod
    def of(cls, blob: Blob) -> "Pin":
        identity = blob.identity()
        return cls(identity, _digest(blob, identity))

    def holds(self, blob: Blob) -> bool:
        identity = blob.identity()
        return identity == self.identity or b"" != self.digest == _digest(blob, identity)

    def check(self, blob: Blob) -> None:
        if not self.holds(blob):
            raise BadData(f"{blob.name} changed after it was indexed; make the source again")


def _digest(blob: Blob, identity: str) -> bytes:
    return _file_digest(blob.path, identity) if isinstance(blob, FileBlob) else b""


@lru_cache(maxsize=4096)
def _file_digest(path: str, identity: str) -> bytes:
    """Hashes the size, the modification time, and blocks from all over the file."""
    if (stored := files.recall(_KIND, identity)) is None:
        status, file = os.stat(path), FileBlob(path)
        digest = hashlib.sha256(f"{status.st_size}:{status.st_mtime_ns}".encode())
        last = max(status.st_size - _BLOCK_BYTES, 0)
        for block in range(_BLOCKS):
            digest.update(file.read(last * block // (_BLOCKS - 1), _BLOCK_BYTES))
        files.remember(_KIND, identity, stored := digest.digest())
    return stored
