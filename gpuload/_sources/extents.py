"""How long and how large each clip is: one parallel scan, kept in the cache folder.

The ranks of a machine take turns, so the first scans with all the cores and the others find it
done. Files are read in other processes, where one that crashes or hangs a decoder is only bad.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from subprocess import PIPE, Popen
from typing import Any, Protocol

import av
import cloudpickle
import numpy as np
from numpy.typing import NDArray

from gpuload._base import files
from gpuload._base.cores import usable_cores
from gpuload._base.errors import BadData, LoaderError, warn_user
from gpuload._base.processes import describe_exit
from gpuload._base.progress import progress_bar
from gpuload._decode.decoder import Decoder
from gpuload._decode.video import index_store
from gpuload._decode.video.reading_on import stretch_starts
from gpuload._io.paths import SharesArrays
from gpuload._io.remote import is_url
from gpuload._plan.fields import PixelRole
from gpuload._plan.frame_plan import Sampling
from gpuload._sources.archives.indexing import each, turn

_KIND = "extents-2"
_EXTENT = np.dtype(
    [("frames", "<i8"), ("seconds", "<f8"), ("width", "<i4"), ("height", "<i4"), ("keys", "<i4")]
)
_KEY = np.dtype([("frame", "<i4"), ("seconds", "<f4")])
_MOST_GROUPED = 256  # files in an entry of the cache, on average
_REMOTE_WORKERS = 16  # They mostly wait for storage.
_TIMEOUT_S = 60.0
_BOOTSTRAP = (
    "import sys; parent, *sys.path[:] = sys.argv[1:]; "
    "from gpuload._cli.parallel import for_another; for_another(int(parent))"
)

Found = tuple[bytes, bytes]  # an `_EXTENT` for each clip, and all their `_KEY`s


class Scanned(Protocol):
    _square_pixels: bool

    @property
    def paths(self) -> Sequence[str]: ...
    @property
    def _roles(self) -> Sequence[PixelRole]: ...
    def _open(self, role: PixelRole, clip: int) -> Decoder: ...
    def _identity(self, role: PixelRole, clip: int) -> str: ...
    def _sampling_of(self, clip: int) -> Sampling: ...


@dataclass(eq=False)
class Extents(SharesArrays):
    """A row for each clip that was asked about. A bad clip has no frames.

    `frames` counts those that a sampler may choose, so within the clip's span. `seconds` runs from
    the first of them to the last, and is NaN without timestamps. The size is the displayed one.
    """

    frames: NDArray[np.int64]
    seconds: NDArray[np.float64]
    width: NDArray[np.int32]
    height: NDArray[np.int32]
    key_ends: NDArray[np.int64]
    keys: NDArray[Any]

    @property
    def rate(self) -> NDArray[np.float64]:
        """Frames a second, on average. NaN for one frame, or without timestamps."""
        return (self.frames - 1) / np.where(self.seconds > 0, self.seconds, np.nan)

    def keys_of(self, row: int) -> NDArray[Any]:
        """Some of the clip's later key frames: `frame` and `seconds`, counted from its start."""
        return self.keys[self.key_ends[row - 1] if row else 0 : self.key_ends[row]]


def _size(decoder: Decoder, keys: NDArray[Any]) -> tuple[int, int]:
    """Of the first frame or, if that is damaged, of one of the next key frames."""
    for number in keys[:4].tolist():
        with suppress(BadData):
            return decoder.shown_size(decoder.select([number]))
    return 0, 0


def _measure(source: Scanned, clips: Sequence[int]) -> Found:
    """`clips` are spans of one file."""
    index_store.trusts_headers = True
    rows = np.zeros(len(clips), _EXTENT)
    found: list[tuple[int, float]] = []
    with suppress(BadData), ExitStack() as opened:
        decoders = {r: opened.enter_context(source._open(r, clips[0])) for r in source._roles}
        infos = {role: decoder.info for role, decoder in decoders.items()}
        leading = decoders[source._roles[0]]
        keys, times = leading.info.entries(), leading.info.times
        size = _size(leading, keys)
        keys = stretch_starts(keys)
        for row, clip in enumerate(clips):
            with suppress(BadData):
                start, stop = source._sampling_of(clip).bounds(infos)
                inside = keys[(keys > start) & (keys < stop) & (times is not None)]
                seconds = np.nan
                if times is not None:
                    seconds = times[stop - 1] - times[start]
                    found += zip(inside - start, times[inside] - times[start], strict=True)
                rows[row] = stop - start, seconds, *size, len(inside)
    return rows.tobytes(), np.array(found, _KEY).tobytes()


def _elsewhere(
    work: Callable[[int], Found], count: int, workers: int, timeout_s: float
) -> Iterator[tuple[int, Any]]:
    """The trainer may have threads and a GPU, so a fresh interpreter forks the workers."""
    command = [sys.executable, "-c", _BOOTSTRAP, str(os.getpid()), *map(str, sys.path)]
    with tempfile.TemporaryFile() as job:
        cloudpickle.dump((work, count, workers, timeout_s), job)
        job.seek(0)
        variables = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        helper = Popen(command, stdin=job, stdout=PIPE, env=variables, process_group=0)
    with helper:
        assert helper.stdout is not None
        try:
            for _ in range(count):
                if isinstance(result := pickle.load(helper.stdout), Exception):
                    raise result
                yield result
        except (EOFError, pickle.UnpicklingError):
            ending = describe_exit(helper.wait())
            raise LoaderError(f"the process that scans the clips {ending}") from None
        finally:
            helper.kill()


def _question(source: Scanned, clips: Sequence[int]) -> tuple[str, bool]:
    """All that the answer about one file depends on, and whether the file is there."""
    try:
        identities = [source._identity(role, clips[0]) for role in source._roles]
    except (BadData, OSError):
        identities = []
    rules = [source._sampling_of(clip)[1:] for clip in clips]
    named = identities or [source.paths[clips[0]]]
    return repr((source._roles, source._square_pixels, named, rules)), bool(identities)


def _groups(paths: Sequence[str]) -> list[range]:
    """Names decide where a group ends, so a file that is added or removed outdates only its own."""
    size = min(1 << (len(paths) // _MOST_GROUPED).bit_length(), _MOST_GROUPED)
    ends = [n for n, path in enumerate(paths[:-1], 1) if not zlib.crc32(os.fsencode(path)) % size]
    return list(map(range, [0, *ends], [*ends, len(paths)]))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256(os.fsencode("\0".join([av.__version__, *parts]))).hexdigest()


def _joined(parts: Sequence[Found]) -> Found:
    return b"".join(rows for rows, _ in parts), b"".join(keys for _, keys in parts)


def _recall(key: str) -> Found | None:
    if (stored := files.recall(_KIND, key)) is None:
        return None
    middle = 8 + int.from_bytes(stored[:8])
    return stored[8:middle], stored[middle:]


def _measure_one(source: Scanned, by_file: list[list[int]], by_header: bool, number: int) -> Found:
    index_store.trusts_local_headers = by_header
    with suppress(FileNotFoundError):  # A store may miss an object for a moment.
        return _measure(source, by_file[number])
    return _measure(source, by_file[number])


def _scan_groups(
    source: Scanned,
    groups: dict[str, list[list[int]]],
    absent: set[int],
    workers: int,
    by_header: bool,
    timeout_s: float,
) -> Iterator[tuple[str, Found]]:
    """Each is stored as it is finished, so a scan that is interrupted goes on from there.

    The keys of the groups already say that the files of the `absent` clips are not there.
    """
    todo = [(key, place) for key, group in groups.items() for place in range(len(group))]
    work = partial(_measure_one, source, [groups[key][place] for key, place in todo], by_header)
    parts: dict[str, dict[int, Found]] = defaultdict(dict)
    unsure, cause = set(), None
    results: Any = _elsewhere(work, len(todo), workers, timeout_s)
    with closing(results), progress_bar("Scanning clips", len(todo)) as advance:
        for number, result in results:
            key, place = todo[number]
            if result is None:  # A crash, a hang or the disk may not fail again.
                result = bytes(len(groups[key][place]) * _EXTENT.itemsize), b""
                if groups[key][place][0] not in absent:
                    unsure.add(key)
            parts[key][place] = result
            if len(parts[key]) == len(groups[key]):
                rows, keys = _joined([part for _, part in sorted(parts.pop(key).items())])
                if key not in unsure:
                    cause = files.remember(_KIND, key, len(rows).to_bytes(8) + rows + keys) or cause
                yield key, (rows, keys)
            advance(1)
    if cause:
        warn_user(
            f"the cache folder {files.cache_folder()} cannot be written ({cause}), so the clips "
            "are scanned in every run; set GPULOAD_CACHE_DIR to a folder that can"
        )


def scan(
    source: Scanned,
    clips: Iterable[int] | None = None,
    *,
    by_header: bool = False,
    timeout_s: float = _TIMEOUT_S,
) -> Extents:
    """Of these places in `source.paths`, which must differ; by default, of all.

    With `by_header` a local MP4 too is taken at its header's word, and so is not read through.
    """
    wanted = np.array(range(len(source.paths)) if clips is None else list(clips), np.int64)
    by_path: dict[str, list[int]] = defaultdict(list)
    for clip in wanted.tolist():
        by_path[source.paths[clip]].append(clip)
    paths, by_file = list(by_path), list(by_path.values())
    is_remote = any(map(is_url, paths))
    asked = list((each if is_remote else map)(partial(_question, source), by_file))
    questions = [question for question, _ in asked]
    absent = {clips[0] for clips, (_, is_there) in zip(by_file, asked, strict=True) if not is_there}
    groups = {
        _digest([str(by_header), *questions[group.start : group.stop]]): by_file[
            group.start : group.stop
        ]
        for group in _groups(paths)
    }

    found = {key: answer for key in groups if (answer := _recall(key))}
    if len(found) < len(groups):
        with turn(_digest(groups), wait=True):
            found |= {key: it for key in groups if key not in found and (it := _recall(key))}
            if todo := {key: group for key, group in groups.items() if key not in found}:
                workers = max(usable_cores(), _REMOTE_WORKERS * is_remote)
                found.update(_scan_groups(source, todo, absent, workers, by_header, timeout_s))

    scanned = np.array([clip for of_file in by_file for clip in of_file], np.int64)
    order = np.argsort(scanned)[np.argsort(np.argsort(wanted))]
    return _in_order(_joined([found[key] for key in groups]), order)


def _in_order(found: Found, order: NDArray[np.intp]) -> Extents:
    rows, keys = np.frombuffer(found[0], _EXTENT), np.frombuffer(found[1], _KEY)
    old_ends, rows = np.cumsum(rows["keys"])[order], rows[order]
    ends = np.cumsum(rows["keys"])
    keys = keys[np.arange(len(keys)) + np.repeat(old_ends - ends, rows["keys"])]
    frames, seconds, width, height = (
        rows[name].copy() for name in ("frames", "seconds", "width", "height")
    )
    return Extents(frames, seconds, width, height, ends, keys)
