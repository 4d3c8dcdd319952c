"""Reading every frame of a data set, and summing up what was found."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuload import _native
from gpuload._base.errors import BadData
from gpuload._cli.parallel import Failure, Heartbeat, for_each
from gpuload._cli.terminal import progress_bar
from gpuload._decode.decoder import Decoder
from gpuload._decode.video.software import Video
from gpuload._plan.recipe import Recipe
from gpuload._sources.clips import Clips
from gpuload._sources.request import SampleContext
from gpuload._worker.sample import Sample

_FRAMES_AT_ONCE = 8


@dataclass
class Finding:
    """One file. The measures are the RGB's, unless there is only flow."""

    size: str
    frames: int
    seconds: float | None
    warnings: list[str]
    bad_clips: dict[int, str] = field(default_factory=dict)


def _read_all(decoder: Decoder, beat: Heartbeat) -> str:
    """Returns the size of the first frame."""
    numbers, arena = range(decoder.info.length), _native.Arena()
    if isinstance(decoder, Video):
        for _ in decoder.frames(numbers):  # in pieces, each would start again from a key frame
            beat()
        numbers = numbers[:1]
    sizes = []
    for start in numbers[::_FRAMES_AT_ONCE]:
        arena.clear()
        selection = decoder.select(numbers[start : start + _FRAMES_AT_ONCE])
        selection.decode(arena)
        sizes.append(selection.size)
        beat()
    return "{}x{}".format(*sizes[0])


def _examine(clips: Clips, indices: Sequence[int], beat: Heartbeat) -> Finding:
    """`indices` are the clips of one file, which are several if they are spans of it."""
    fields, sizes, infos = clips._pixel_fields(), [], []
    for each in fields:
        with clips._storage.open(each.role, indices[0]) as decoder:
            sizes.append(_read_all(decoder, beat))
            infos.append(decoder.info)
    count, times = len(infos[0].numbers), infos[0].times
    seconds = None if times is None else float(np.ptp(times)) * count / max(count - 1, 1)
    finding = Finding(sizes[0], count, seconds, [info.warning for info in infos if info.warning])
    for index in indices:  # a plan checks the pairing of RGB and flow, the span and the frames
        context = SampleContext(np.random.default_rng(0))
        try:
            Sample(clips._describe(index, context), Recipe((), fields), context).close()
        except BadData as error:
            finding.bad_clips[index] = str(error)
        beat()
    return finding


def _spread(values: Sequence[float]) -> dict[str, float] | None:
    if not values:
        return None
    measures = {"min": min(values), "median": float(np.median(values)), "max": max(values)}
    return {name: round(value, 3) for name, value in (measures | {"total": sum(values)}).items()}


def _class_balance(clips: Clips, bad: Sequence[int]) -> dict[str, int]:
    """Good clips in each class. Float targets have no classes."""
    if clips.labels is None:
        return {}
    labels, names = np.delete(clips.labels, bad, axis=0), clips.classes
    counts: Counter[int] = Counter(dict.fromkeys(range(len(names)), 0))
    if labels.dtype.kind == "i":
        counts.update(dict.fromkeys(np.unique(clips.labels).tolist(), 0))
        counts.update(labels.tolist())
    elif labels.ndim == 2 and np.isin(clips.labels, (0, 1)).all():
        counts.update(dict(enumerate(np.count_nonzero(labels, axis=0).tolist())))
    return {names[n] if 0 <= n < len(names) else str(n): counts[n] for n in sorted(counts)}


def survey(clips: Clips, workers: int | None, timeout_s: float) -> dict[str, Any]:
    """What `gpuload check --json` prints."""
    by_path = defaultdict(list)
    for index, path in enumerate(clips.paths):
        by_path[path].append(index)
    files = list(by_path.values())

    found: list[Finding] = []
    causes: dict[int, str] = {}
    with progress_bar("Reading", len(files)) as advance:
        for number, result in for_each(
            lambda number, beat: _examine(clips, files[number], beat),
            len(files),
            workers,
            timeout_s,
        ):
            if isinstance(result, Failure):
                causes |= dict.fromkeys(files[number], result.cause)
            else:
                causes |= result.bad_clips
                if len(result.bad_clips) < len(files[number]):
                    found.append(result)
            advance(1)

    bad = sorted(causes)
    return {
        "clips": len(clips),
        "good": len(clips) - len(bad),
        "sizes": dict(Counter(sorted(finding.size for finding in found)).most_common()),
        "frames": _spread([finding.frames for finding in found]),
        "seconds": _spread([f.seconds for f in found if f.seconds is not None]),
        "classes": _class_balance(clips, bad),
        "warnings": sorted(warning for finding in found for warning in finding.warnings),
        "bad": [{"index": i, "path": clips.paths[i], "cause": causes[i]} for i in bad],
    }
