"""Requests through obstore: retries, and failures in words that hold no secret.

The library's own messages quote whole URLs and the store's answers, so none is passed on.
"""

import base64
import os
import pickle
import random
import re
import time
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from gpuload._base.errors import StoreError
from gpuload._base.extras import library
from gpuload._io.remote.messages import Changed, Place, Stat
from gpuload._io.remote.urls import is_web, public_url, split_store, split_web

Result = TypeVar("Result")

_PATIENCE_S, _FIRST_PATIENCE_S = 120.0, 10.0
_LONGEST_PAUSE_S = 5.0
_GIVEN_UP_S = 2.0  # for so long after an outage is declared, what has queued up fails at once
_HTTP: dict[str, Any] = {"timeout": timedelta(seconds=120), "read_timeout": timedelta(seconds=20)}
_STATUS = re.compile(r"status(?: code)?: (\d{3})")
_CODE = re.compile(r"<Code>([A-Za-z]{1,50})</Code>")
_CAUSES = {
    "timed ?out": "it timed out",
    "connection ?refused": "the connection was refused",
    "dns error": "its name is not known",
    "certificate": "its certificate is not trusted",
    "reset|incomplete|body": "the connection broke",
}
# Without keys, the library asks the machine's own cloud for some.
_NO_KEYS = re.compile(r"latest/api/token|latest/meta-data|computeMetadata/|metadata/identity/")
_KEYS = (
    "check the keys in storage_options or the environment, and that they may list and read it; "
    'a public bucket needs storage_options={"skip_signature": True}'
)
_SETTINGS_OF_PLACE = re.compile(r".*(endpoint.*|account_name|base_url)")
_VARIABLES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}


class Listing(NamedTuple):
    files: dict[str, Stat]
    folders: list[str]  # sorted


class _Empty(Exception):
    """The range begins after the object's end."""


class Health:
    """Of one bucket or host. Threads race on it harmlessly."""

    def __init__(self, patient: bool, count: Callable[[int, int], None]) -> None:
        self.patient, self.count = patient, count
        self.has_answered = False
        self.outage, self.outage_until = "", 0.0


def _addresses(settings: Mapping[str, Any]) -> list[str]:
    """The endpoints and accounts among them: buckets of one name may lie at several."""
    named = (
        value for name, value in settings.items() if _SETTINGS_OF_PLACE.fullmatch(name.lower())
    )
    return sorted({public_url(str(value)) for value in named})


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        for inner in value.values():
            yield from _texts(inner)
    elif isinstance(value, str) and len(value) > 3:
        yield value


class Store:
    """One client. Its methods raise only `FileNotFoundError`, `Changed` and `StoreError`."""

    def __init__(self, place: Place, health: Health) -> None:
        bare = split_web(place.url)[0]
        self._health, self._name, self._is_signed = health, split_store(bare)[0], bool(place.query)
        options = pickle.loads(place.options)
        given = {**options, **(options.get("config") or {})}
        where = []
        if prefix := _VARIABLES.get(self._name[:2]):
            variables = {name: os.environ[name] for name in os.environ if name.startswith(prefix)}
            where = _addresses(given) or _addresses(variables)
        self._where = " ".join(where)
        http: dict[str, Any] = _HTTP | {
            "allow_http": any(url.startswith("http:") for url in (bare, *where))
        }
        http |= options.pop("client_options", None) or {}
        if place.login:
            header = f"Basic {base64.b64encode(unquote(place.login).encode()).decode()}"
            http["default_headers"] = {**http.get("default_headers", {}), "Authorization": header}
        self._is_anonymous = is_web(bare) and not (place.query or "default_headers" in http)
        retry = {"max_retries": 3, **(options.pop("retry_config", None) or {})}
        try:
            if isinstance(limit := retry.get("retry_timeout"), str | int | float):
                limit = timedelta(seconds=float(str(limit).removesuffix("s")))
                retry["retry_timeout"] = limit
            self._patience_s = None if limit is None else limit.total_seconds()
            stores, both = library("obstore.store"), {"client_options": http, "retry_config": retry}
            if is_web(bare):
                url = f"{bare}?{place.query}" if place.query else self._name
                self._client = stores.HTTPStore(url, **both)
            else:
                self._client = stores.from_url(self._name, **both, **options)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            for secret in [place.query, *_texts(options), *_texts(http)]:
                cause = cause.replace(secret, "...") if secret else cause
            raise StoreError(f"storage_options do not suit {self._name}: {cause}") from None

    def _key(self, url: str) -> str:
        path = split_store(url)[1]
        return "" if self._is_signed else unquote(path) if is_web(url) else path

    def _stat(self, meta: Mapping[str, Any]) -> Stat:
        tag = (meta["e_tag"] or "").removeprefix("W/").strip('"')
        return Stat(meta["size"], f"{tag or int(meta['last_modified'].timestamp())}@{self._where}")

    def stat(self, url: str) -> Stat:
        # A URL is signed for GET alone.
        options = {"range": (0, 1)} if self._is_signed else {"head": True}
        try:
            return self._stat(
                self._try(url, lambda key: self._client.get(key, options=options).meta)
            )
        except _Empty:
            return Stat(0, "")

    def list(self, url: str) -> Listing:
        found = self._try(url, lambda key: self._client.list_with_delimiter(key or None))
        skip = len(key) + 1 if (key := self._key(url)) else 0
        folders = {path[skip:] for path in found["common_prefixes"]} - {""}
        files = {meta["path"][skip:]: self._stat(meta) for meta in found["objects"]}
        # Some tools mark a folder with an empty object.
        return Listing({n: s for n, s in files.items() if n and n not in folders}, sorted(folders))

    def read(self, url: str, stat: Stat, start: int, stop: int) -> memoryview:
        def get(key: str) -> memoryview | None:
            options = {} if stop - start == stat.size else {"range": (start, stop)}
            result = self._client.get(key, options=options)
            if self._stat(result.meta) != stat:
                return None
            data = memoryview(result.bytes())
            self._health.count(0, len(data))
            if len(data) != stop - start:
                raise ConnectionError("incomplete")
            return data

        try:
            data = self._try(url, get)
        except _Empty:
            data = None
        if data is None:
            raise Changed(url)
        return data

    def _try(self, url: str, request: Callable[[str], Result]) -> Result:
        """The library retries a few times in quick succession. This outlasts a longer fault."""
        health, began, pause_s = self._health, time.monotonic(), 0.1
        while began >= health.outage_until:
            health.count(1, 0)
            try:
                result = request(self._key(url))
            except Exception as error:
                cause = self._passing_cause(url, error)
            else:
                health.has_answered = True
                return result
            usual_s = _PATIENCE_S if health.patient or health.has_answered else _FIRST_PATIENCE_S
            waited_s = time.monotonic() - began
            if waited_s >= (usual_s if self._patience_s is None else self._patience_s):
                where = f" at {self._where}" if self._where else ""
                health.outage = (
                    f"{self._name}{where} has failed for {waited_s:.0f} s: {cause}; check its "
                    "address and the network, then run again"
                )
                health.outage_until = time.monotonic() + _GIVEN_UP_S
                break
            time.sleep(pause_s * random.uniform(0.5, 1))
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        raise StoreError(health.outage)

    def _passing_cause(self, url: str, error: Exception) -> str:
        """Why a request failed. It raises if another try would fail too."""
        kind = type(error).__name__
        text = str(error).replace(self._key(url) or url, "")
        status = int(found[1]) if (found := _STATUS.search(text)) else 0
        answer = f"HTTP {status}" + (f", {code[1]}" if (code := _CODE.search(text)) else "")
        # A web server in front of a bucket refuses what it does not have.
        is_hidden = status == 403 and self._is_anonymous and self._health.has_answered
        if not is_web(url) and _NO_KEYS.search(text) and not self._health.has_answered:
            raise StoreError(f"no credentials were found for {self._name}; {_KEYS}")
        if isinstance(error, FileNotFoundError) or status in (404, 410) or is_hidden:
            raise FileNotFoundError(url)
        if status == 416:
            raise _Empty
        if status in (401, 403):
            fix = "check the URL's login, or sign it again" if is_web(url) else _KEYS
            raise StoreError(f"{self._name} refused access to {url} ({answer}); {fix}")
        if kind == "NotSupportedError":
            raise StoreError(
                f"{self._name} does not serve byte ranges, which {url} needs; use another server"
            )
        if kind == "InvalidPathError" or isinstance(error, ValueError):
            raise FileNotFoundError(url)
        if "redirect" in text.lower() or (300 <= status < 500 and status not in (408, 429)):
            raise StoreError(
                f"{self._name} rejected the request for {url} ({answer if status else 'redirect'})"
                "; check the region, endpoint and keys in storage_options or the environment"
            )
        if status:
            return f"it answers {answer}"
        causes = (words for sign, words in _CAUSES.items() if re.search(sign, text, re.IGNORECASE))
        return next(causes, f"the request failed with {kind}")
