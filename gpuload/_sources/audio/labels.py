"""Who speaks in each recording, and the labels of its frames."""

import numbers
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import warn_user
from gpuload._formats.tables.text import read_text
from gpuload._io.paths import PathList, SharesArrays
from gpuload._sources.audio.recordings import aliases
from gpuload._sources.finding import existing

Speakers = tuple[NDArray[np.int64] | None, list[str]]

_MAX_TEXT_BYTES = 1 << 34
# An analysis window that is longer than its hop gives a few labels fewer, and padding a few more.
_SPARE_SHARE, _SPARE_LABELS = 0.05, (2, 8)


def _table(what: str, given: Any) -> dict[str, Any]:
    """From a mapping, or from a text file whose lines hold a name and then its value."""
    if isinstance(given, Mapping):
        return {str(name): value for name, value in given.items()}
    if not isinstance(given, str | os.PathLike):
        raise TypeError(
            f"{what} must be a mapping from the names of recordings, or a text file with a name "
            f"at the start of each line; not {given!r:.80}"
        )
    table: dict[str, str] = {}
    path = existing(what, given)
    for number, line in enumerate(read_text(path, _MAX_TEXT_BYTES).split("\n"), 1):
        if cells := line.strip().split(maxsplit=1):
            if len(cells) == 1:
                raise ValueError(
                    f"line {number} of {path} should hold a name, a space and its {what}, not "
                    f"{line!r:.80}"
                )
            if table.setdefault(*cells) != cells[1]:
                raise ValueError(f"line {number} of {path} lists {cells[0]!r} again; keep one")
    return table


def _looked_up(what: str, table: dict[str, Any], paths: PathList, *, folders: bool) -> list[Any]:
    values = []
    for name in paths.names():
        keys = aliases(paths.root, name) + (name.partition(os.sep)[0],) * folders
        key = next((key for key in keys if key in table), None)
        if key is None:
            raise ValueError(
                f"{what} has no entry for {name}; add one, or leave the recording out with files="
            )
        values.append(table[key])
    return values


def speakers_from_folders(everything: PathList, paths: PathList) -> Speakers:
    """All folders take a number, so that the splits of a data set agree."""
    names = sorted({name.partition(os.sep)[0] for name in everything.names() if os.sep in name})
    chosen = paths.names()
    stray = next((name for name in chosen if os.sep not in name), None)
    if stray is None:
        return _numbered([name.partition(os.sep)[0] for name in chosen], names)
    if any(os.sep in name for name in chosen):
        warn_user(
            f"the recordings under {paths.root} get no speaker, because {stray!r} lies outside the "
            "speakers' folders; move it into one, or give speakers="
        )
    return None, []


def speakers_from_table(given: Any, paths: PathList) -> Speakers:
    """Whole numbers stand as they are. Names are numbered in sorted order, over the whole table."""
    table = _table("speakers", given)
    found = _looked_up("speakers", table, paths, folders=True)
    if all(isinstance(value, numbers.Integral) for value in table.values()):
        return np.array(found, np.int64), []
    for name, value in table.items():
        if not isinstance(value, str):
            raise TypeError(
                f"speakers must be all names or all whole numbers, but {name!r} has {value!r:.60}"
            )
    return _numbered(found, sorted(set(table.values())))


def _numbered(found: list[str], names: list[str]) -> Speakers:
    number_of = {name: number for number, name in enumerate(names)}
    return np.array([number_of[name] for name in found], np.int64), names


class FrameLabels(SharesArrays):
    """One label for every `step` samples of each recording, in as few bytes as they need."""

    def __init__(self, given: Any, paths: PathList, lengths: NDArray[np.int64], step: int) -> None:
        found = _looked_up("frame_labels", _table("frame_labels", given), paths, folders=False)
        rows = [_labels(value, paths, file) for file, value in enumerate(found)]
        self.step = step
        self.values = np.concatenate(rows)
        self.counts = np.array([len(row) for row in rows])
        self._starts = np.cumsum(self.counts) - self.counts
        fitting = lengths // step
        spare = np.clip(fitting * _SPARE_SHARE, *_SPARE_LABELS)
        if len(unfit := np.flatnonzero(abs(self.counts - fitting) > spare)):
            file = int(unfit[0])
            count, length = self.counts[file], lengths[file]
            raise ValueError(
                f"{paths.name(file)} has {length:,} samples and {count:,} frame labels, but "
                f"label_step={step} needs {fitting[file]:,} ({len(unfit):,} of {len(rows):,} "
                "recordings do not fit); give label_step= the samples for each label, or pad "
                "labels that stop early, or leave the recording out with files="
            )

    def under(self, file: int, start: int, samples: int) -> NDArray[np.int64]:
        first = self._starts[file] + start // self.step
        return self.values[first : first + samples // self.step].astype(np.int64)


def _labels(value: Any, paths: PathList, file: int) -> NDArray[Any]:
    try:
        labels = np.array(value.split(), np.int64) if isinstance(value, str) else np.asarray(value)
    except (ValueError, OverflowError):
        labels = np.asarray(None)
    if labels.ndim != 1 or (len(labels) and labels.dtype.kind not in "iub"):
        raise ValueError(
            f"the frame labels of {paths.name(file)} must be a row of whole numbers, not "
            f"{value!r:.60}"
        )
    largest = max(int(labels.max(initial=0)), -int(labels.min(initial=0)))
    return labels.astype(np.min_scalar_type(-largest - 1))
