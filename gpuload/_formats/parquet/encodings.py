"""The small encodings around a page's values: Thrift's compact protocol, and runs of numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_TRUE, _FALSE, _BYTE, _BINARY, _STRUCT = 1, 2, 3, 8, 12
_WHOLE = (4, 5, 6)


class Cursor:
    """Raises `IndexError` at the end of `data`, and `ValueError` for what cannot be."""

    def __init__(self, data: bytes | memoryview, at: int = 0) -> None:
        self.data, self.at = data, at

    def take(self, count: int) -> bytes | memoryview:
        if not 0 <= count <= len(self.data) - self.at:
            raise IndexError("a page ends too soon")
        self.at += count
        return self.data[self.at - count : self.at]

    def fixed(self, count: int) -> int:
        return int.from_bytes(self.take(count), "little")

    def varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            value |= ((byte := self.fixed(1)) & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number has no end")

    def _signed(self) -> int:
        value = self.varint()
        return (value >> 1) ^ -(value & 1)

    def struct(self, depth: int = 0) -> dict[int, Any]:
        """Fields by number, of the types that a page's header has."""
        fields: dict[int, Any] = {}
        number = 0
        while tag := self.fixed(1):
            number, kind = number + (tag >> 4) if tag >> 4 else self._signed(), tag & 15
            if kind in (_TRUE, _FALSE):
                fields[number] = kind == _TRUE
            elif kind in _WHOLE:
                fields[number] = self._signed()
            elif kind in (_BYTE, _BINARY):
                self.take(1 if kind == _BYTE else self.varint())
            elif kind == _STRUCT and depth < 4:
                fields[number] = self.struct(depth + 1)
            else:
                raise ValueError("a page has no header")
        return fields

    def runs(self, width: int, count: int) -> NDArray[np.int64]:
        """`count` numbers of `width` bits, in runs that repeat one or pack eight at a time."""
        if width > 32:
            raise ValueError("a page's numbers are too wide")
        parts = [np.zeros(0, np.int64)]
        while count > 0:
            length, is_packed = divmod(self.varint(), 2)
            if is_packed and width:
                # Some writers leave out the padding of the last eight.
                packed = self.take(min(length * width, max(len(self.data) - self.at, 1)))
                bits = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
                numbers = bits[: min(count, len(bits) // width) * width].reshape(-1, width)
                parts.append(numbers @ (1 << np.arange(width)))
            else:
                length = min(length * (8 if is_packed else 1), count)
                parts.append(np.full(length, self.fixed((width + 7) // 8)))
            count -= len(parts[-1])
        return np.concatenate(parts)
