"""Things that were costly to work out, kept in memory up to a total weight."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """The oldest go first. The newest stays, whatever it weighs."""

    def __init__(self, capacity: int) -> None:
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._free = capacity

    def get(self, key: Hashable) -> Value | None:
        entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def forget(self, key: Hashable) -> None:
        self._free += self._entries.pop(key, (None, 0))[1]

    def put(self, key: Hashable, value: Value, weight: int) -> None:
        if key not in self._entries:
            self._entries[key] = value, weight
            self._free -= weight
        while self._free < 0 and len(self._entries) > 1:
            self._free += self._entries.popitem(last=False)[1][1]
