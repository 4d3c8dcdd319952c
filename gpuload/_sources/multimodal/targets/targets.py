"""`Targets`: a class or numbers to predict for each id."""

import hashlib
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base.errors import BadData
from gpuload._formats.plain.pickles import load_plain
from gpuload._formats.tables.json_values import is_json, parse_json
from gpuload._formats.tables.rows import quoted
from gpuload._formats.tables.text import PICKLE_STARTS, composed, read_text
from gpuload._io.paths import PathList, SharesArrays
from gpuload._plan.fields import Value
from gpuload._sources import finding
from gpuload._sources.multimodal.targets.from_objects import read_objects
from gpuload._sources.multimodal.targets.from_text import read_table
from gpuload._sources.multimodal.targets.table import Column, Table, convert
from gpuload._sources.request import SampleContext, SampleRequest
from gpuload._sources.samples import as_value
from gpuload._sources.sequences.ids import as_id
from gpuload._sources.source import Source

_PICKLE_SUFFIXES = (".pkl", ".pickle", ".p")


class Targets(SharesArrays, Source):
    """A target for each id, as a part of `Joined`, where it takes the part's name.

    Whole numbers and class names become int64; decimals, lists and several columns become float32.
    An id whose values are all empty has no target, and is left out.

    Args:
        source: A CSV or other text table, a JSON or JSON Lines file, a pickle of plain values, or
            a dict. A dict is {id: value}, {id: {column: value}} or {column: {id: value}}.
        id_column: The title, or the position from 0, of the ids. By default the column with a
            title such as "id" or "file", or else the first.
        columns: The titles or positions of the targets; by default all the other columns.
        classes: The names of the classes, in order; by default those that occur, sorted.

    >>> moods = gpuload.Targets({"a": "sad", "b": "glad"})
    >>> moods.labels.tolist(), moods.classes
    ([1, 0], ['glad', 'sad'])
    """

    def __init__(
        self,
        source: str | os.PathLike[str] | Mapping[Any, Any],
        *,
        id_column: Column | None = None,
        columns: Column | Sequence[Column] | None = None,
        classes: Iterable[str] | None = None,
    ) -> None:
        wanted, numbered = _checked_columns(id_column, columns), _checked_classes(classes)
        if isinstance(source, Mapping):
            self._path = "the dict of targets"
            table = read_objects(self._path, source, id_column, wanted)
        else:
            self._path = finding.existing("the source", source)
            table = _read(self._path, id_column, wanted)
        rows, self._values, self._classes = convert(table, numbered)
        self._columns = list(table.columns)
        self._ids = PathList("", _distinct_ids(table, rows))

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<Targets: {len(self)} of {self._values.dtype} {self._values.shape[1:]}>"

    @property
    def ids(self) -> Sequence[str]:
        """The ids that have a target."""
        return self._ids

    @property
    def labels(self) -> NDArray[Any]:
        """The target of each id."""
        return self._values

    @property
    def classes(self) -> list[str]:
        """The name of each class, if the targets are names. Give it to the other splits."""
        return self._classes

    @property
    def columns(self) -> list[str]:
        """The columns that make up a target, in order."""
        return self._columns

    def _name(self, index: int) -> str:
        return f"{self._path}[{self._ids[index]}]"

    def _fingerprint(self) -> str:
        return hashlib.sha256(self._ids.packed.tobytes() + self._values.tobytes()).hexdigest()[:16]

    def _describe(self, index: int, context: SampleContext) -> SampleRequest:
        return [self._target(index, "label")]

    def _target(self, index: int | None, name: str) -> Value:
        """A target under `name`, or zeros for None."""
        value = np.zeros_like(self._values[0, ...]) if index is None else self._values[index, ...]
        return as_value(name, value)


def _read(path: str, id_column: Column | None, wanted: Sequence[Column] | None) -> Table:
    if not os.path.isfile(path):
        raise ValueError(f"{path} is not a regular file; give a CSV, JSON or pickle file")
    with open(path, "rb") as file:
        start = file.read(2)
        if start in PICKLE_STARTS or path.lower().endswith(_PICKLE_SUFFIXES):
            try:
                data = load_plain(start + file.read())
            except BadData as error:
                raise ValueError(f"{path}: {error}") from None
            return read_objects(path, data, id_column, wanted)
    text = read_text(path)
    if is_json(text):
        return read_objects(path, parse_json(text, path), id_column, wanted)
    return read_table(path, text, id_column, wanted)


def _distinct_ids(table: Table, rows: list[int]) -> Iterable[str]:
    first: dict[str, int] = {}
    for row in rows:
        name = table.ids[row]
        if not name:
            table.fail(row, "there is a target but no id")
        if first.setdefault(as_id(name), row) != row:
            table.fail(
                row,
                f"the id {quoted(name)} comes twice; keep one, or name the column that tells the "
                "samples apart with id_column=",
            )
    return first


def _checked_columns(id_column: Any, columns: Any) -> list[Column] | None:
    if not isinstance(id_column, Column | None):
        raise TypeError(f"id_column must be a title or a position, not {id_column!r:.60}")
    if columns is None:
        return None
    wanted = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else columns
    wanted = list(wanted)
    if not wanted or not all(isinstance(column, Column) for column in wanted):
        raise TypeError(f"columns must be titles or positions, not {columns!r:.60}")
    return wanted


def _checked_classes(classes: Any) -> dict[str, int] | None:
    if classes is None:
        return None
    if not isinstance(classes, Iterable) or isinstance(classes, str | bytes | set | Mapping):
        raise TypeError(f"classes must be a list of names in order, not {classes!r:.60}")
    names = [composed(str(name)) for name in classes]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"classes must hold each name once, not {names!r:.80}")
    return {name: number for number, name in enumerate(names)}
