"""Sequences in NumPy's .npy files, one in each."""

import io
import math
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuload._base import dtypes
from gpuload._base.errors import BadData, describe
from gpuload._io.paths import PathList
from gpuload._sources.catalogue import from_paths
from gpuload._sources.sequences.ids import file_ids
from gpuload._sources.sequences.store import FIELD, UNREADABLE, Step, Store, usual_step

MAGIC = np.lib.format.MAGIC_PREFIX
_MAX_HEADER_BYTES = 10_000


class Header(NamedTuple):
    shape: tuple[int, ...]
    fortran_order: bool
    dtype: np.dtype[Any]


@lru_cache(maxsize=4096)
def _parse(header: bytes, version: int) -> Header:
    npy = np.lib.format
    parse = npy.read_array_header_1_0 if version == 1 else npy.read_array_header_2_0
    try:
        with warnings.catch_warnings(action="ignore"):  # about files from Python 2
            parsed = Header(*parse(io.BytesIO(header)))
    except Exception:  # NumPy passes on whatever Python's own parser raises
        raise BadData("its .npy header is damaged") from None
    if parsed.dtype.name not in dtypes.ARRAY_DTYPES:
        raise BadData(f"it holds {parsed.dtype}; save a plain array of numbers")
    if not parsed.shape or min(parsed.shape) < 0:
        raise BadData(f"its shape is {parsed.shape}; a sequence needs an axis for time")
    return parsed


def read_header(file: BinaryIO) -> Header:
    """Leaves `file` at the first value, and checks that all the values are there."""
    start = file.read(len(MAGIC) + 2)
    if start[:-2] != MAGIC or start[-2] not in (1, 2, 3):
        hint = "; unpack the .npz archive" if start.startswith(b"PK") else ""
        raise BadData(f"it is not a .npy file{hint}")
    size = file.read(2 if start[-2] == 1 else 4)
    text = file.read(min(int.from_bytes(size, "little"), _MAX_HEADER_BYTES))
    header = _parse(size + text, start[-2])
    needed = math.prod(header.shape) * header.dtype.itemsize
    held = os.fstat(file.fileno()).st_size - file.tell()
    if held < needed:
        raise BadData(f"it is cut short: {header.shape} needs {needed:,} bytes, and has {held:,}")
    return header


def read_array(path: str) -> NDArray[Any]:
    with open(path, "rb") as file:
        shape, fortran_order, dtype = read_header(file)
        values = np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype)
    return values.reshape(shape, order="F" if fortran_order else "C")


class NpyFiles(Store):
    """Only the headers are read in advance."""

    def __init__(self, paths: PathList | Sequence[Any], time_axis: int) -> None:
        self._paths = paths if isinstance(paths, PathList) else from_paths(paths).paths
        self._time_axis = time_axis
        self.blanks = {}
        self.lengths = np.full((len(self._paths), 1), UNREADABLE, np.int64)
        steps: Counter[Step] = Counter()
        first_error = None
        for row, path in enumerate(self._paths):
            try:
                with open(path, "rb") as file:
                    header = read_header(file)
                shape = list(header.shape)
                self.lengths[row] = shape.pop(self._axis(len(shape)))
                steps[Step(header.dtype.name, tuple(shape))] += 1
            except (BadData, OSError, OverflowError) as error:
                first_error = first_error or error
        if first_error and not steps:
            kind = FileNotFoundError if isinstance(first_error, FileNotFoundError) else ValueError
            raise kind(f"no file can be read; {self._paths[0]}: {describe(first_error)}")
        fix = "if time is not their first axis, say which it is, as in time_axis=-1"
        self.steps = {FIELD: usual_step(steps, f"the files in {self._paths.root}", fix)}

    def _axis(self, axes: int) -> int:
        if not -axes <= self._time_axis < axes:
            raise BadData(f"it has {axes} axes, too few for time_axis={self._time_axis}")
        return self._time_axis

    def name(self, row: int) -> str:
        return self._paths[row]

    def ids(self) -> Sequence[str]:
        return file_ids(self._paths.names())

    def read(self, row: int) -> dict[str, NDArray[Any]]:
        values = read_array(self._paths[row])
        return {FIELD: np.moveaxis(values, self._axis(values.ndim), 0)}
