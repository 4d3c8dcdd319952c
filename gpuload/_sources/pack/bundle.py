"""The one container of the format: facts in JSON, then named runs of bytes."""

import json
import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

_LENGTH = struct.Struct("<I")


class Bundle(NamedTuple):
    facts: dict[str, Any]
    sections: Mapping[str, bytes | memoryview]

    def tobytes(self) -> bytes:
        sizes = [[name, len(data)] for name, data in self.sections.items()]
        text = json.dumps(self.facts | {"sections": sizes}, separators=(",", ":")).encode()
        return b"".join([_LENGTH.pack(len(text)), text, *self.sections.values()])

    @classmethod
    def frombytes(cls, data: bytes | memoryview) -> "Bundle":
        view = memoryview(data)
        start = _LENGTH.size + _LENGTH.unpack_from(view)[0]
        facts = json.loads(bytes(view[_LENGTH.size : start]))
        sections = {}
        for name, size in facts.pop("sections"):
            sections[name] = view[start : start + size]
            start += size
        if start != len(view):
            raise ValueError("its sections do not add up to its size")
        return cls(facts, sections)
