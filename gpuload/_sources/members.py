"""How a mixture's items tell their source, and what its sources must have in common."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct

from gpuload._base.errors import BadData, quoted
from gpuload._sources.items.clip import Item
from gpuload._sources.items.converting import as_item
from gpuload._sources.items.values import SourcePlace, as_array, is_text
from gpuload._sources.source import OnItems, Schema, Source

# Until it is collated, an item has its places in the mixtures around it, the outermost first. One
# that is no dict is wrapped in one.
_ORIGIN, _WRAPPED = "_origin", "_wrapped"


def tagged(item: Any, place: SourcePlace, *, collates: bool) -> Item:
    """Give an item its `source`. That replaces an inner mixture's, but never the user's own."""
    if type(item) is not dict:
        is_wrapped = collates and not isinstance(item, Mapping)
        item = {_WRAPPED: item} if is_wrapped else as_item("__getitem__", item)
    if type(item.get("source", place)) is SourcePlace:
        item = item | {"source": place}
    return item | {_ORIGIN: (place, *item.get(_ORIGIN, ()))} if collates else item


def _without_origin(row: Item) -> Any:
    inner, row = row[_ORIGIN][1:], {name: v for name, v in row.items() if name != _ORIGIN}
    return row | {_ORIGIN: inner} if inner else row.get(_WRAPPED, row)


def _stacked(rows: list[Item]) -> Item:
    """Collate the items of a source that has no function for that."""
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return {
        name: column if is_text(column[0]) else np.stack([as_array(name, v) for v in column])
        for name, column in columns.items()
    }


def _stacked_rows(rows: list[Item]) -> Item:
    """Collate such a source's rows, which also tell of clips, and have `index` and `valid`."""

    def is_clips(value: Any) -> bool:
        return all(isinstance(each, Struct) for each in (value if type(value) is list else [value]))

    names = [n for n in rows[0] if n not in ("index", "valid") and not is_clips(rows[0][n])]
    return _stacked([{name: row[name] for name in names} for row in rows])


@dataclass(frozen=True)
class _BySource:
    """The collate function of a batch's source, which is given the items as they were."""

    functions: tuple[Any, ...]

    def __call__(self, rows: list[Item]) -> Any:
        if not all(_ORIGIN in row for row in rows):
            raise BadData(f"a map of a mixture that collates must keep the field {_ORIGIN!r}")
        return self.functions[rows[0][_ORIGIN][0]](list(map(_without_origin, rows)))


def joint_collate(schemas: Mapping[str, Schema], separate: bool) -> Any:
    """Give the collate function of a mixture of these sources, or None."""
    names, collates = list(schemas), [schema.collate for schema in schemas.values()]
    if all(each is None for each in collates):
        return None
    takes_items = any(isinstance(each, OnItems) for each in collates)
    plain = OnItems(_stacked) if takes_items else _stacked_rows
    functions = tuple(plain if each is None else each for each in collates)
    for name, function in zip(names, functions, strict=True):
        is_alike = isinstance(function, OnItems) == isinstance(functions[0], OnItems)
        if not (is_alike and (separate or function == functions[0])):
            raise ValueError(
                f"the sources {names[0]!r} and {name!r} are collated in different ways; give both "
                "the same collate function" + (", or pass separate=True" if is_alike else "")
            )
    return OnItems(_BySource(functions)) if takes_items else _BySource(functions)


def check_classes(sources: Mapping[str, Source]) -> None:
    """Refuse a class that has two numbers, which would silently mislead a single classifier."""
    known: dict[str, tuple[str, int]] = {}
    for name, source in sources.items():
        for number, label in enumerate(getattr(source, "classes", ())):
            other, its = known.setdefault(label, (name, number))
            if label and other != name and its != number:
                raise ValueError(
                    f"the class {quoted(label)} is {its} in the source {other!r}, but {number} in "
                    f"{name!r}; give both the same classes=, or labels=False; if each has a head "
                    "of its own, give them as source.map(dict), which keeps their numbers"
                )


def joint_transforms(schemas: Mapping[str, Schema]) -> Any:
    """Give the transforms that these sources take by default."""
    (first, own), *others = schemas.items()
    for name, schema in others:
        if repr(schema.transforms) != repr(own.transforms):
            raise ValueError(
                f"the sources {first!r} and {name!r} come with different transforms, and a loader "
                "has one list; make them for the same model"
            )
    return own.transforms
