"""The text of a list, whatever program saved it."""

import json
import os
import re
import stat
import unicodedata
from typing import Any

import chardet

MAX_BYTES = 1 << 30
MAX_NESTING = 16

# A name without a byte order stands for text that starts with a byte-order mark.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or an archive; save the sheet as CSV",
    (b"\x1f\x8b",): "compressed; unpack it with gunzip",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle; save the table as CSV",
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{"]|\]\s*$))')
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_NESTING_CHECKED_IN = 1 << 16
_NAME_NOISE = re.compile(r"[\s_\[\]()'\"\u2018\u2019-]+")


def _detected_encoding(data: bytes) -> str:
    # chardet would take a short list with DOS's end-of-file mark for binary data. It must see
    # every byte, as a list's one accent may be on its last line.
    found = chardet.detect(
        data.replace(b"\x1a", b" "), include_encodings=_ENCODINGS, max_bytes=len(data) + 1
    )
    # It names none for text that starts as a binary format does, such as "GIF89a.mp4".
    return found["encoding"] or "utf-8"


def read_text(path: str, limit: int = MAX_BYTES, encoding: str | None = None) -> str:
    """The text, with "\\n" for every kind of line end. `encoding` is the user's argument."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path} is not a regular file; save the list to one")
    if status.st_size > limit:
        raise ValueError(
            f"{path} has {status.st_size:,} bytes, past the limit of {limit:,}; if it is the right "
            "file, leave out the columns that are not needed"
        )
    with open(path, "rb") as file:
        data = file.read(status.st_size)
    for starts, kind in _NOT_TEXT.items():
        if data.startswith(starts):
            raise ValueError(f"{path} is {kind}")
    not_text = ValueError(f"{path} is not a text file; give a .txt, .csv, .tsv or .json list")
    try:
        if encoding is None:
            # Bytes that the encoding leaves undefined are escaped, as they are in file names.
            text = data.decode(_detected_encoding(data), "surrogateescape")
        else:
            text = data.decode(encoding)
    except LookupError:
        raise ValueError(f"encoding must be a name such as 'gb2312', not {encoding!r}") from None
    except UnicodeError as error:
        if encoding is None:
            raise not_text from None
        raise ValueError(f"{path} is not {encoding} text ({error}); check encoding=") from None
    if "\0" in text:
        raise not_text
    # Joined files have a byte-order mark in the middle, and DOS tools add an end-of-file mark.
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def is_json(text: str) -> bool:
    return _JSON_START.match(text) is not None


def parse_json(text: str, path: str) -> Any:
    """One JSON value, or the list of them if there is one on each line."""
    too_deep = ValueError(f"{path} nests more than {MAX_NESTING} deep; give a flat list of clips")
    depth = 0
    for bracket in re.findall(r"[][{}]", _JSON_STRING.sub("", text[:_NESTING_CHECKED_IN])):
        depth += 1 if bracket in "[{" else -1
        if depth > MAX_NESTING:
            raise too_deep
    try:
        try:
            return json.loads(text)
        except json.JSONDecodeError as error:
            if error.msg != "Extra data":
                raise
        return json.loads("[" + re.sub(r"(?<=[]}])(?=[ \t]*\n\s*[\[{])", ",", text) + "]")
    except RecursionError:
        raise too_deep from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: this is not JSON ({error.msg})") from None


def composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def plain(name: str) -> str:
    """What the spellings of a name share: "Air drumming", "air_drumming", "air [drumming]"."""
    return _NAME_NOISE.sub("", unicodedata.normalize("NFKC", name)).casefold()
