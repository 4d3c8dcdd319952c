"""Indexing many archives, each once: by threads and helpers, and by all the ranks of a machine."""

import fcntl
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from subprocess import DEVNULL, Popen
from typing import TypeVar

import msgspec

from gpuload._base import files
from gpuload._base.cores import rank_share
from gpuload._base.errors import BadData, printable, warn_user
from gpuload._base.processes import die_with_parent
from gpuload._base.progress import progress_bar
from gpuload._base.ranks import Rank
from gpuload._formats.archives.tar import CompressedTar
from gpuload._io.pins import Pin
from gpuload._io.remote import is_url
from gpuload._io.volume import LOCAL, Volume
from gpuload._sources.archives.index import VERSION, Index, make_index

Item = TypeVar("Item")
Result = TypeVar("Result")

_KIND = f"archive-index-{VERSION}"
_THREADS = 16  # They mostly wait for storage.
_ARCHIVES_A_HELPER = 16
_BOOTSTRAP = (
    "import sys; parent, *sys.path[:] = sys.argv[1:]; "
    "from gpuload._sources.archives.indexing import help_out; help_out(int(parent))"
)


def compressed_error(path: str) -> ValueError:
    return ValueError(
        f"{printable(path)} is a compressed tar, which cannot be read at random; decompress it to "
        "a plain .tar, or convert it with `gpuload pack`"
    )


def each(work: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    threads = ThreadPoolExecutor(_THREADS)
    try:
        yield from threads.map(work, items)
    finally:
        threads.shutdown(cancel_futures=True)


def _pin(volume: Volume, path: str) -> Pin:
    try:
        return Pin.of(volume.blob(path))
    except (FileNotFoundError, NotADirectoryError, BadData):
        raise FileNotFoundError(f"the archive {printable(path):.1000} does not exist") from None


def _recall(identity: str) -> Index | None:
    stored = files.recall(_KIND, identity)
    return None if stored is None else msgspec.msgpack.decode(stored, type=Index)


@contextmanager
def turn(identity: str, *, wait: bool) -> Iterator[bool]:
    """Whether no other process is indexing it. Without a place for locks, each does its own."""
    ours = True
    with ExitStack() as held:
        with suppress(OSError):
            folder = files.private_folder(_KIND, "locks")
            name = hashlib.sha256(os.fsencode(identity)).hexdigest()[:32]
            lock = held.enter_context((folder / name).open("w"))
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                ours = False
        yield ours


def _index_once(
    path: str, identity: str, volume: Volume, notes: list[str], *, wait: bool
) -> Index | None:
    with turn(identity, wait=wait) as ours:
        if not ours:
            return None
        if index := _recall(identity):
            return index
        try:
            index = make_index(path, volume, notes)
        except CompressedTar:
            raise compressed_error(path) from None
        except BadData as error:
            fault = f"{path} cannot be read: {error}; copy it again, or leave it out"
            raise ValueError(printable(fault)) from None
        if cause := files.remember(_KIND, identity, msgspec.msgpack.encode(index)):
            notes.append(
                f"the cache folder {files.cache_folder()} cannot be written ({cause}), so "
                "archives are indexed in every run; set GPULOAD_CACHE_DIR to a folder that can"
            )
        return index


def help_out(parent: int) -> None:
    """Index the archives on standard input. The parent meets any fault itself."""
    die_with_parent(parent)
    for path in os.fsdecode(sys.stdin.buffer.read()).split("\0"):
        _index_once(path, LOCAL.blob(path).identity(), LOCAL, [], wait=False)


@contextmanager
def _helpers(paths: Sequence[str]) -> Iterator[None]:
    """Threads cannot parse local headers at once, so processes join in, as other ranks would."""
    local = [path for path in reversed(paths) if not is_url(path)]
    count = min(rank_share(Rank()).cores - 1, len(local) // _ARCHIVES_A_HELPER, _THREADS)
    command = [sys.executable, "-c", _BOOTSTRAP, str(os.getpid()), *map(str, sys.path)]
    with ExitStack() as running:
        for number in range(count):
            with tempfile.TemporaryFile() as share:
                share.write(os.fsencode("\0".join(local[number::count])))
                share.seek(0)
                helper = Popen(command, stdin=share, stdout=DEVNULL, stderr=DEVNULL)
            running.enter_context(helper)
            running.callback(helper.kill)
        yield


def load_indexes(paths: Sequence[str], volume: Volume) -> dict[str, tuple[Pin, Index]]:
    """The version and the index of each archive."""
    pins = dict(zip(paths, each(partial(_pin, volume), paths), strict=True))
    indexes = {path: index for path in paths if (index := _recall(pins[path].identity))}
    notes: list[str] = []

    def attempt(path: str, *, wait: bool) -> Index | None:
        return _index_once(path, pins[path].identity, volume, notes, wait=wait)

    if todo := [path for path in paths if path not in indexes]:
        with _helpers(todo), progress_bar("Indexing archives", len(todo)) as advance:
            for wait in (False, True):  # First those that no other process has taken.
                todo = [path for path in todo if path not in indexes]
                for path, index in zip(todo, each(partial(attempt, wait=wait), todo), strict=True):
                    if index:
                        indexes[path] = index
                        advance(1)
    for note in list(dict.fromkeys(notes))[:3]:
        warn_user(note)
    return {path: (pins[path], indexes[path]) for path in paths}
