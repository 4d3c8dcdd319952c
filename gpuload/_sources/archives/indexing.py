"""Indexing many archives, each once: by several threads, and by all the ranks of a machine."""

import fcntl
import hashlib
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TypeVar

import msgspec

from gpuload._base import files
from gpuload._base.errors import BadData, LoaderWarning, printable
from gpuload._base.progress import progress_bar
from gpuload._formats.archives.tar import CompressedTar
from gpuload._io.volume import Volume
from gpuload._sources.archives.index import VERSION, Index, make_index

Result = TypeVar("Result")

_KIND = f"archive-index-{VERSION}"
_THREADS = 16  # They mostly wait for storage.


def compressed_error(path: str) -> ValueError:
    return ValueError(
        f"{printable(path)} is a compressed tar, which cannot be read at random; decompress it to "
        "a plain .tar, or convert it with `gpuload pack`"
    )


def each(work: Callable[[str], Result], paths: Sequence[str]) -> Iterator[Result]:
    threads = ThreadPoolExecutor(_THREADS)
    try:
        yield from threads.map(work, paths)
    finally:
        threads.shutdown(cancel_futures=True)


def _identity(volume: Volume, path: str) -> str:
    try:
        return volume.blob(path).identity()
    except (FileNotFoundError, NotADirectoryError, BadData):
        raise FileNotFoundError(f"the archive {printable(path):.1000} does not exist") from None


def _recall(identity: str) -> Index | None:
    stored = files.recall(_KIND, identity)
    return None if stored is None else msgspec.msgpack.decode(stored, type=Index)


@contextmanager
def turn(identity: str, *, wait: bool) -> Iterator[bool]:
    """Whether no other process is indexing it. Without a place for locks, each does its own."""
    folder, ours = files.cache_folder() / _KIND / "locks", True
    with ExitStack() as held:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]
            lock = held.enter_context((folder / name).open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                ours = False
        yield ours


def load_indexes(paths: Sequence[str], volume: Volume) -> dict[str, tuple[str, Index]]:
    """The identity and the index of each archive."""
    identities = dict(zip(paths, each(partial(_identity, volume), paths), strict=True))
    indexes = {path: index for path in paths if (index := _recall(identities[path]))}
    notes: list[str] = []

    def index_once(path: str, *, wait: bool) -> Index | None:
        with turn(identities[path], wait=wait) as ours:
            if not ours:
                return None
            if made := _recall(identities[path]):
                return made
            try:
                made = make_index(path, volume, notes)
            except CompressedTar:
                raise compressed_error(path) from None
            except BadData as error:
                fault = f"{path} cannot be read: {error}; copy it again, or leave it out"
                raise ValueError(printable(fault)) from None
            if cause := files.remember(_KIND, identities[path], msgspec.msgpack.encode(made)):
                notes.append(
                    f"the cache folder {files.cache_folder()} cannot be written ({cause}), so "
                    "archives are indexed in every run; set GPULOAD_CACHE_DIR to a folder that can"
                )
            return made

    if len(indexes) < len(paths):
        with progress_bar("Indexing archives", len(paths) - len(indexes)) as advance:
            for wait in (False, True):  # First those that no other rank has taken.
                todo = [path for path in paths if path not in indexes]
                for path, made in zip(
                    todo, each(partial(index_once, wait=wait), todo), strict=True
                ):
                    if made:
                        indexes[path] = made
                        advance(1)
    for note in list(dict.fromkeys(notes))[:3]:
        warnings.warn(printable(note), LoaderWarning, stacklevel=4)
    return {path: (identities[path], indexes[path]) for path in paths}
