"""gzip can only be read forwards, so a shard is unpacked once into the user's cache folder."""

import gzip
import hashlib
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuload._base import files
from gpuload._base.errors import BadData
from gpuload._formats.tfrecord import framing

MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 20
_KEEP_FREE_BYTES = 1 << 30


@contextmanager
def _gzip_faults() -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadData(f"its gzip stream is damaged ({error}); copy it again") from None


class Stream:
    """Reads with no copy. To go backwards is to start again from the first byte."""

    def __init__(self, path: str) -> None:
        self._file = gzip.GzipFile(path)
        self._path, self._pid = path, os.getpid()

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()

    def read(self, offset: int, count: int) -> bytes:
        if self._pid != os.getpid():  # a forked process must not share the file's position
            self._file, self._pid = gzip.GzipFile(self._path), os.getpid()
        with _gzip_faults():
            self._file.seek(offset)
            return self._file.read(count)


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def unpack(path: str) -> str:
    """The path of the plain copy. Raises `OSError` if the cache folder cannot take it."""
    folder = files.cache_folder().absolute() / "unpacked" / _digest(path)
    copy = folder / _digest(files.file_identity(path))
    if not copy.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for stale in folder.glob("[!.]*"):
            if stale != copy:
                stale.unlink(missing_ok=True)
        with files.replacing(copy) as temporary:
            _write_plain(path, temporary)
    return str(copy)


def _write_plain(path: str, copy: Path) -> None:
    """Goes from header to header, so that what is not TFRecord is refused at once."""
    stream = Stream(path)
    with copy.open("wb") as out:

        def read_and_copy(offset: int, count: int) -> bytes:
            chunk = b""
            while (missing := offset + count - out.tell()) > 0:
                before = out.tell()
                wanted = missing if missing <= count else min(missing - count, _CHUNK_BYTES)
                out.write(chunk := stream.read(before, wanted))
                if len(chunk) < wanted:
                    return chunk if before >= offset else b""
                if before // _CHUNK_BYTES != out.tell() // _CHUNK_BYTES:
                    _check_room(copy.parent)
            return chunk

        for _ in framing.record_ends(read_and_copy):
            pass
        out.flush()
        os.fsync(out.fileno())


def _check_room(folder: Path) -> None:
    if shutil.disk_usage(folder).free < _KEEP_FREE_BYTES:
        raise OSError("its disk is nearly full")
