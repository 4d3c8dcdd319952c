"""A queue that loses nothing when Ctrl-C interrupts its reader."""

import queue
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Inbox(Generic[Item]):
    """Any thread may `put`. One thread looks at the first item, which stays until it is taken."""

    def __init__(self) -> None:
        self._items: queue.SimpleQueue[Item] = queue.SimpleQueue()
        self._first: list[Item] = []
        # No Python frame of the sender's may still hold an item that the reader has discarded.
        self.put = self._items.put

    def first(self, timeout_s: float) -> Item | None:
        if not self._first:
            try:
                # A signal's handler runs when a call returns, so one call both gets and stores.
                self._first.extend(map(self._items.get, [True], [timeout_s]))
            except queue.Empty:
                return None  # no call here, or Ctrl-C could land in it and print two tracebacks
        return next(iter(self._first), None)

    def take(self) -> None:
        self._first = []
