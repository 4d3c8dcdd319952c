"""What a fetcher knows of stores, folders and objects. Each is asked for once, by one thread."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Generic, TypeVar

from msgspec.structs import replace

from gpuload._base.recent import Recent
from gpuload._io.remote.messages import Place, Stat
from gpuload._io.remote.stores import Health, Listing, Store
from gpuload._io.remote.urls import is_web, split_store, split_web

Value = TypeVar("Value")

_MOST_STORES = 256
_MOST_STATS = 500_000
_MOST_LISTED = 1_000_000
_FOLDERS_AHEAD = 32
_LONGEST_SUFFIX = 8


class _Once(Generic[Value]):
    """Those who ask while a value is being made wait for it. A failure is not kept."""

    def __init__(self, capacity: int, weight: Callable[[Value], int] = lambda _: 1) -> None:
        self.made: Recent[Value] = Recent(capacity)
        self._weight = weight
        self._making: dict[Hashable, Future[Value]] = {}
        self._lock = threading.Lock()

    def has(self, key: Hashable) -> bool:
        return key in self._making or self.made.get(key) is not None

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            if (value := self.made.get(key)) is not None:
                return value
            is_ours = key not in self._making
            future = self._making.setdefault(key, Future())
        if is_ours:
            try:
                future.set_result(value := make())
            except Exception as error:
                future.set_exception(error)
            with self._lock:
                del self._making[key]
                if value is not None:
                    self.made.put(key, value, self._weight(value))
        return future.result()

    def forget(self, key: Hashable) -> None:
        with self._lock:
            self.made.forget(key)


class Directory:
    def __init__(self, ahead: Executor, patient: bool, count: Callable[[int, int], None]) -> None:
        self._ahead, self._patient, self._count = ahead, patient, count
        self._health: dict[tuple[str, str], Health] = {}
        self._stores: _Once[Store] = _Once(_MOST_STORES)
        self._stats: _Once[tuple[Stat | None]] = _Once(_MOST_STATS)
        self._listings: _Once[Listing] = _Once(_MOST_LISTED, lambda found: 4 + sum(map(len, found)))

    def store(self, place: Place) -> Store:
        name = split_store(split_web(place.url)[0])[0]

        def make() -> Store:
            new = Health(self._patient, self._count)
            return Store(place, self._health.setdefault((place.volume, name), new))

        # A query belongs to a client, so each URL that has one needs its own.
        return self._stores.get((place.volume, place.url if place.query else name), make)

    def _above(self, place: Place) -> tuple[Listing | None, str]:
        """The listing of its folder, if that is at hand, and its name there."""
        folder, _, name = place.url.rpartition("/")
        return self._listings.made.get((place.volume, folder)), name

    def known_stat(self, place: Place) -> Stat | None:
        if found := self._stats.made.get((place.volume, place.url)):
            return found[0]
        above, name = self._above(place)
        return above.files.get(name) if above else None

    def stat(self, place: Place) -> Stat | None:
        def make() -> tuple[Stat | None]:
            with suppress(FileNotFoundError):
                return (self.store(place).stat(place.url),)
            return (None,)

        return self.known_stat(place) or self._stats.get((place.volume, place.url), make)[0]

    def forget(self, place: Place) -> None:
        self._stats.forget((place.volume, place.url))
        self._listings.forget((place.volume, place.url.rpartition("/")[0]))

    def listing(self, place: Place) -> Listing:
        """It is empty if there is no such folder."""

        def make() -> Listing:
            with suppress(FileNotFoundError):
                return self.store(place).list(place.url)
            return Listing({}, [])

        return self._listings.get((place.volume, place.url), make)

    def list_following(self, place: Place) -> None:
        """A walk asks for one folder at a time, and would wait out a round trip for each."""
        above, name = self._above(place)
        if above:
            after = bisect_right(above.folders, name)
            for following in above.folders[after : after + _FOLDERS_AHEAD]:
                url = place.url.removesuffix(name) + following
                if not self._listings.has((place.volume, url)):
                    self._ahead.submit(self.listing, replace(place, url=url))

    def look(self, place: Place) -> tuple[Stat | None, bool]:
        """The object of this name, or else whether it is a folder. The likelier is tried first."""
        above, name = self._above(place)
        if is_web(place.url):
            return self.stat(place), False
        if above:
            after = bisect_right(above.folders, name)
            return above.files.get(name), above.folders[after - 1 : after] == [name]
        is_bucket = not split_store(place.url)[1]
        if "." in name[-_LONGEST_SUFFIX:] and not is_bucket and (stat := self.stat(place)):
            return stat, False
        if any(self.listing(place)):
            return None, True
        return None if is_bucket else self.stat(place), False
