"""The user's cache folder, and writes that are never seen half done."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("GPULOAD_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gpuload"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path beside `path`, which takes its place if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def file_identity(path: str) -> str:
    """Text that changes when the file does."""
    status = os.stat(path)
    return f"{os.path.abspath(path)}:{status.st_size}:{status.st_mtime_ns}"


def _entry(kind: str, key: str) -> Path:
    digest = hashlib.sha256(os.fsencode(key)).hexdigest()
    return cache_folder() / kind / digest[:2] / digest[2:34]


def recall(kind: str, key: str) -> bytes | None:
    """What `remember` stored, or None if it is missing or damaged."""
    try:
        stored = _entry(kind, key).read_bytes()
    except OSError:
        return None
    digest, data = stored[:32], stored[32:]
    return data if hashlib.sha256(data).digest() == digest else None


def remember(kind: str, key: str, data: bytes) -> str | None:
    """Keep `data` for later runs. If that fails, which only costs time, it gives the cause."""
    path = _entry(kind, key)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(hashlib.sha256(data).digest() + data)
    except OSError as error:
        return error.strerror or str(error)
    return None
