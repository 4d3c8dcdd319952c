"""A TFRecord file, with an index that is kept in the user's cache folder."""

import hashlib
import os
import warnings
import weakref
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpuload._base import files
from gpuload._base.errors import LoaderWarning, printable
from gpuload._decode.limits import open_regular
from gpuload._formats.shard import Shard
from gpuload._formats.tfrecord import framing, gzipped
from gpuload._formats.tfrecord.example import parse_example

_CACHE_KIND = "tfrecord-index-1"
_MOST_OPEN_FILES = 64  # in a process, however many sources it reads

_open_files: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


class TfrecordShard(Shard):
    _file: BinaryIO | None = None  # kept open, which also lets the kernel read ahead

    def __init__(self, path: str, *, gzip: bool) -> None:
        self.path = path
        self._plain = _unpacked(path) if gzip else path
        self._stream: gzipped.Stream | None = None
        identity = files.file_identity(path)
        if (index := files.recall(_CACHE_KIND, identity)) is None:
            index = self._scan().tobytes()
            files.remember(_CACHE_KIND, identity, index)
        self._ends = np.frombuffer(index, np.int64)

    def _scan(self) -> NDArray[np.int64]:
        if self._plain is None:
            return np.fromiter(framing.record_ends(gzipped.Stream(self.path).read_at), np.int64)
        with open(self._plain, "rb", buffering=0) as file:
            return np.fromiter(framing.record_ends(partial(os.pread, file.fileno())), np.int64)

    def __len__(self) -> int:
        return len(self._ends)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_stream": None, "_file": None}

    def identity(self) -> bytes:
        return os.fsencode(os.path.basename(self.path)) + hashlib.sha256(self._ends.data).digest()

    def read(self, number: int) -> dict[str, Any]:
        start, end = self._ends.item(number - 1) if number else 0, self._ends.item(number)
        return parse_example(framing.payload(self._read_at, start, end))

    def _read_at(self, count: int, offset: int) -> bytes:
        if self._file is not None:
            return os.pread(self._file.fileno(), count, offset)
        if self._plain not in (None, self.path) and not os.path.exists(self._plain):
            self._plain = _unpacked(self.path)  # the cache was emptied, or is another machine's
        if self._plain is None:
            if self._stream is None or self._stream.pid != os.getpid():
                self._stream = gzipped.Stream(self.path)
            return self._stream.read_at(count, offset)
        if len(_open_files) < _MOST_OPEN_FILES:
            _open_files.add(file := open_regular(self._plain, "it"))
            self._file = file
            return os.pread(file.fileno(), count, offset)
        with open_regular(self._plain, "it") as file:
            return os.pread(file.fileno(), count, offset)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._stream = self._file = None

    __del__ = close


def _unpacked(path: str) -> str | None:
    try:
        return gzipped.unpack(path)
    except OSError as error:
        warnings.warn(
            f"gzip shards cannot be unpacked into {printable(str(files.cache_folder()))} "
            f"({error.strerror or error}), so to read them out of order is very slow; set "
            "GPULOAD_CACHE_DIR to a folder with room, or gunzip them",
            LoaderWarning,
            stacklevel=1,
        )
        return None
