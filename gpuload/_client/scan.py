"""Measuring many clips, each once: in parallel, for all the ranks of a machine and all later runs.

A fresh interpreter forks the readers, since the trainer may have threads and CUDA. A file that
crashes or hangs its reader then costs only its own measures.
"""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from gpuload._base import cores, files
from gpuload._base.errors import LoaderError, LoaderWarning, StoreError, printable
from gpuload._base.processes import describe_exit, die_with_parent
from gpuload._base.progress import progress_bar
from gpuload._cli.parallel import Failure, for_each
from gpuload._client.process import child_environment
from gpuload._io.remote import client
from gpuload._io.remote.volume import RemoteVolume
from gpuload._sources import measures
from gpuload._sources.archives.indexing import each, turn
from gpuload._sources.clips import Clips
from gpuload._sources.measures import Measures

_KIND = "clip-measures-1"
_ENTRY = np.dtype([("key", "<u8"), ("measures", "<f8", 4)])
_ABSENT = 0  # the key of a file that is not there
_KEYS_AT_ONCE = 64
_REMOTE_READERS = 16  # They mostly wait for storage.
_BOOTSTRAP = (
    "import sys; parent, answers, *sys.path[:] = sys.argv[1:]; "
    "from gpuload._client.scan import main; main(int(parent), int(answers))"
)


def scan(clips: Clips, indices: NDArray[np.intp], timeout_s: float) -> Measures:
    """A clip that cannot be read stays unknown."""
    found, keys, root = (
        measures.unknown(len(indices)),
        _keys(clips, indices),
        clips._catalogue.paths.root,
    )
    with turn(f"{_KIND}:{root}", wait=True):
        stored = np.frombuffer(files.recall(_KIND, root) or b"", _ENTRY)
        known = np.isin(keys, stored["key"])
        found[known] = stored["measures"][np.searchsorted(stored["key"], keys[known])]
        by_file = defaultdict(list)
        for row in np.flatnonzero(~known & (keys != _ABSENT)).tolist():
            by_file[clips.paths[indices[row]]].append(row)
        if not (groups := list(by_file.values())):
            return found
        fresh = np.zeros(len(keys), bool)
        try:
            with (
                progress_bar("Measuring clips", len(groups)) as advance,
                closing(
                    _answers(clips, [indices[g].tolist() for g in groups], timeout_s)
                ) as answers,
            ):
                for number, result in answers:
                    if not isinstance(result, Failure):  # which may pass, and so is not kept
                        found[groups[number]], fresh[groups[number]] = result, True
                    advance(1)
        finally:  # A scan that is broken off goes on from here.
            _remember(root, stored, keys[fresh], found[fresh])
    return found


def _keys(clips: Clips, indices: NDArray[np.intp]) -> NDArray[np.uint64]:
    def key(index: int) -> int:
        if (identity := measures.identity(clips, index)) is None:
            return _ABSENT
        return int.from_bytes(hashlib.blake2b(os.fsencode(identity), digest_size=8).digest())

    def keys(start: int) -> list[int]:
        return list(map(key, indices[start : start + _KEYS_AT_ONCE].tolist()))

    parts = each(keys, range(0, len(indices), _KEYS_AT_ONCE))
    return np.fromiter((key for part in parts for key in part), np.uint64)


def _remember(
    root: str, stored: NDArray[np.void], keys: NDArray[np.uint64], found: Measures
) -> None:
    added = np.zeros(len(keys), _ENTRY)
    added["key"], added["measures"] = keys, found
    entries = np.concatenate([stored, added])
    entries = entries[np.unique(entries["key"], return_index=True)[1]]
    if cause := files.remember(_KIND, root, entries.tobytes()):
        warning = (
            f"the cache folder {files.cache_folder()} cannot be written ({cause}), so clips are "
            "measured in every run; set GPULOAD_CACHE_DIR to a folder that can"
        )
        warnings.warn(printable(warning), LoaderWarning, stacklevel=5)


def _answers(
    clips: Clips, groups: Sequence[Sequence[int]], timeout_s: float
) -> Generator[tuple[int, Measures | Failure], None, None]:
    reading, writing = os.pipe()
    with open(reading, "rb") as answers:
        with open(writing, "wb"), tempfile.TemporaryFile() as startup:
            cloudpickle.dump((clips, groups, timeout_s), startup)
            startup.seek(0)
            numbers = os.getpid(), writing
            process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(str, (*numbers, *sys.path))],
                env=child_environment(),
                stdin=startup,
                pass_fds=[writing],
                process_group=0,  # Ctrl-C is for the trainer alone
            )
        try:
            for _ in groups:
                if isinstance(answer := pickle.load(answers), LoaderError):
                    raise answer
                yield answer
        except (EOFError, pickle.UnpicklingError):
            cause = describe_exit(process.wait())
            raise LoaderError(f"the process that measures the clips {cause}; try again") from None
        finally:
            process.kill()
            process.wait()


def main(parent: int, descriptor: int) -> None:
    die_with_parent(parent)
    os.set_inheritable(descriptor, False)
    warnings.simplefilter("ignore", LoaderWarning)  # The workers will have the same notices.
    clips, groups, timeout_s = pickle.load(sys.stdin.buffer)
    readers = cores.usable_cores()  # The other ranks are waiting.
    if RemoteVolume.unpickled:
        client.use(client.Fetcher(patient=True))
        readers = max(readers, _REMOTE_READERS)
    with open(descriptor, "wb") as answers:
        try:
            for answer in for_each(
                lambda number: measures.measured(clips, groups[number]),
                len(groups),
                readers,
                timeout_s,
            ):
                pickle.dump(answer, answers)
                answers.flush()
        except StoreError as error:
            pickle.dump(error, answers)
