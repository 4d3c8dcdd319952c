"""Telling URLs from paths, and a URL's secrets from the part that may be shown."""

import hashlib
import re

_URL = re.compile(r"(s3|gs|az|https?)://", re.IGNORECASE)
_WEB = re.compile(r"(https?://)(?:([^/?#]*)@)?([^?#]*)(?:\?([^#]*))?", re.IGNORECASE)
# These parameters grant access and may be renewed. Any other may say which object is meant.
_GRANT = re.compile(
    r"(x-(amz|goog)-.*|.*(signature|token|expires|secret|password)|(aws|google)access(key)?id"
    r"|policy|key-pair-id|api_?key|sig|s[eprstv]|s[pr][rt]|sk[a-z]+)(=.*)?",
    re.IGNORECASE,
)
_MARK = "query-"


def is_url(text: object) -> bool:
    return isinstance(text, str) and _URL.match(text) is not None


def is_web(url: str) -> bool:
    return url[:4].lower() == "http"


def split_web(url: str) -> tuple[str, str, str]:
    """The bare URL, its `user:password`, and its query."""
    match = _WEB.match(url)
    if match is None:
        return url, "", ""
    scheme, login, rest, query = match.groups("")
    return scheme + rest, "" if login.startswith(_MARK) else login, query


def public_url(url: str) -> str:
    """Without a login or a query, and so fit for messages, saved states and cache keys.

    Where a query may choose the object, its digest stands before the host. Paths are left alone.
    """
    bare, login, query = split_web(url)
    if not (login or query):
        return url
    choice = "&".join(part for part in query.split("&") if not _GRANT.fullmatch(part))
    if not choice:
        return bare
    digest = hashlib.sha256(choice.encode(errors="replace")).hexdigest()[:16]
    return bare.replace("://", f"://{_MARK}{digest}@", 1)


def split_store(url: str) -> tuple[str, str]:
    """`s3://bucket` or `https://host`, and the path within it."""
    scheme, _, rest = url.partition("://")
    host, _, path = rest.partition("/")
    return f"{scheme.lower()}://{host}", path
