"""The text of a list, whatever program saved it."""

import codecs
import json
import os
import re
import stat
import unicodedata
from typing import Any

MAX_BYTES = 1 << 30
MAX_NESTING = 16

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"): "a workbook or an archive; save the sheet as CSV",
    (b"\x1f\x8b",): "compressed; unpack it with gunzip",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): "a pickle; save the table as CSV",
}
_JSON_START = re.compile(r'\s*(\{\s*["}]|\[\s*([\[{"]|\]\s*$))')
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?')
_NESTING_CHECKED_IN = 1 << 16
_NAME_NOISE = re.compile(r"[\s_\[\]()'\"\u2018\u2019-]+")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    even, odd = data[0:256:2], data[1:256:2]
    if odd.count(0) > len(odd) / 2:
        return "utf-16-le"
    return "utf-16-be" if even.count(0) > len(even) / 2 else "utf-8"


def read_text(path: str, limit: int = MAX_BYTES) -> str:
    """The text, with "\\n" for every kind of line end."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{path} is not a regular file; save the list to one")
    if status.st_size > limit:
        raise ValueError(
            f"{path} has {status.st_size:,} bytes, past the limit of {limit:,}; if it is the right "
            "file, leave out the columns that are not needed"
        )
    with open(path, "rb") as file:
        data = file.read(limit)
    for starts, kind in _NOT_TEXT.items():
        if data.startswith(starts):
            raise ValueError(f"{path} is {kind}")
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", "surrogateescape") if encoding == "utf-8" else "\0"
    if "\0" in text:
        raise ValueError(f"{path} is not a text file; give a .txt, .csv, .tsv or .json list")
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
