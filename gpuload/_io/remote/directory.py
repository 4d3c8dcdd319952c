"""What a fetcher knows of stores, folders and objects. Each is asked for once, by one thread."""

import pickle
import threading
from bisect import bisect_right
from collections.abc import Callable, Hashable
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, Generic, TypeVar

from msgspec.structs import replace

from gpuload._base.errors import StoreError
from gpuload._base.recent import Recent
from gpuload._io.remote.messages import Place, Stat
from gpuload._io.remote.stores import Health, Listing, Store, missing, redacted, texts_in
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


def _new_store(name: str, health: Health, pickled: bytes) -> Store:
    """Each client's library is imported only once a URL needs it."""
    options = pickle.loads(pickled)
    kind: Callable[[str, Health, Any], Store]
    if is_web(name):
        from gpuload._io.remote.web import WebStore as kind
    elif name.startswith("s3:"):
        from gpuload._io.remote.s3 import Bucket as kind
    else:
        from gpuload._io.remote.cloud import CloudStore as kind
    try:
        return kind(name, health, options)
    except Exception as error:
        cause = redacted(str(error).partition("\n")[0], texts_in(options))
        raise StoreError(f"storage_options do not suit {name}: {cause}") from None


class Directory:
    """That something is missing is never remembered, since it may be a passing fault."""

    def __init__(self, ahead: Executor, patient: bool, count: Callable[[int, int], None]) -> None:
        self._ahead, self._patient, self._count = ahead, patient, count
        self._stores: _Once[Store] = _Once(_MOST_STORES)
        self._stats: _Once[Stat] = _Once(_MOST_STATS)
        self._listings: _Once[Listing] = _Once(_MOST_LISTED, lambda found: 4 + sum(map(len, found)))

    def store(self, place: Place) -> Store:
        name = split_store(split_web(place.url)[0])[0]
        return self._stores.get(
            (place.volume, name),
            lambda: _new_store(name, Health(self._patient, self._count), place.options),
        )

    def _above(self, place: Place) -> tuple[Listing | None, str]:
        """The listing of its folder, if that is at hand, and its name there."""
        folder, _, name = place.url.rpartition("/")
        return self._listings.made.get((place.volume, folder)), name

    def _is_listed_folder(self, place: Place) -> bool:
        above, name = self._above(place)
        if above is None:
            return False
        after = bisect_right(above.folders, name)
        return above.folders[after - 1 : after] == [name]

    def known_stat(self, place: Place) -> Stat | None:
        if found := self._stats.made.get((place.volume, place.url, place.query)):
            return found
        above, name = self._above(place)
        return above.files.get(name) if above else None

    def stat(self, place: Place) -> Stat:
        key = place.volume, place.url, place.query
        return self.known_stat(place) or self._stats.get(key, lambda: self.store(place).stat(place))

    def forget(self, place: Place) -> None:
        self._stats.forget((place.volume, place.url, place.query))
        self._listings.forget((place.volume, place.url.rpartition("/")[0]))

    def listing(self, place: Place) -> Listing:
        def make() -> Listing:
            if listing := self.store(place).list(place):
                return listing
            if self._is_listed_folder(place):  # Azure has empty folders that no object marks.
                return Listing({}, [])
            raise missing(place.url, "there is no such folder")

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

    def look(self, place: Place) -> Stat | None:
        """The object of this name, or None for a folder. The likelier is tried first."""
        above, name = self._above(place)
        if self._is_listed_folder(place):
            return None
        if is_web(place.url) or (above and name in above.files):
            return self.stat(place)
        if above:
            raise missing(place.url)
        is_bucket = not split_store(place.url)[1]
        if is_like_a_file := "." in name[-_LONGEST_SUFFIX:] and not is_bucket:
            with suppress(FileNotFoundError):
                return self.stat(place)
        try:
            self.listing(place)
        except FileNotFoundError:
            if is_bucket or is_like_a_file:
                raise missing(place.url) from None
            return self.stat(place)
        return None
