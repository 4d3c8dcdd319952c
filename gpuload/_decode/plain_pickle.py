"""Pickles of plain values and NumPy arrays, read without running anything that they name.

`pickle.Unpickler` is not safe even with `find_class` narrowed: one changed byte makes it allocate
gigabytes for its memo, a nested key overflows its stack, and NumPy trusts the state that it is
given. So `pickletools` reads the arguments, and the opcodes that data need are carried out here.
"""

import io
import pickle
import pickletools
from collections.abc import Callable, Iterable
from typing import Any

from gpuload._base.errors import BadData
from gpuload._decode import plain
from gpuload._decode.pickle_names import Unfinished, stand_in

_NOTHING = object()
_BUFFERS = frozenset({str, bytes, bytearray})
_MOST_OPCODES = 4 * plain.MAX_VALUES
_MOST_COPIES = 16
_MOST_ARGUMENTS = 9


def _keys(keys: Iterable[Any]) -> list[Any]:
    """Hashing a nested tuple can take forever."""
    listed = list(keys)
    for key in listed:
        parts = key if type(key) is tuple and len(key) <= plain.MAX_NESTING else [key]
        if not all(isinstance(part, plain.SCALARS) for part in parts):
            raise BadData("it has a key that is not a number, text or a short tuple of them")
    return listed


def _pairs(items: list[Any]) -> dict[Any, Any]:
    return dict(zip(_keys(items[::2]), items[1::2], strict=True))


class _Machine:
    """Each opcode's method gives the value to push, having taken what it needs from the stack."""

    def __init__(self, data: bytes) -> None:
        self._file = io.BytesIO(data)
        self._may_copy = _MOST_COPIES * len(data)
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []  # the stacks below each mark
        self._memo: dict[int, Any] = {}

    def run(self) -> Any:
        file, read = self._file, self._file.read
        for _ in range(_MOST_OPCODES):
            if (code := read(1)) not in _OPCODES:
                if code == pickle.STOP:
                    return self._stack.pop()
                raise _refusal(code)
            reader, method = _OPCODES[code]
            value = reader(file) if reader else None
            if method is None or (value := method(self, value)) is not _NOTHING:
                self._stack.append(value)
        raise plain.too_many_values()

    def mark(self, _: None) -> Any:
        if len(self._outer) > 2 * plain.MAX_NESTING:
            raise plain.too_deep()
        self._outer.append(self._stack)
        self._stack = []
        return _NOTHING

    def take(self, count: int | None = None) -> list[Any]:
        """That many values, or all since the last mark."""
        if count is None:
            items, self._stack = self._stack, self._outer.pop()
        elif len(items := self._stack[-count:]) == count:
            del self._stack[-count:]
        else:
            raise ValueError("the stack is empty")
        return items

    def put(self, key: int | None) -> Any:
        key = len(self._memo) if key is None else key
        value = self._memo[key] = self._stack[-1]
        if type(value) is Unfinished:
            value.memo_keys.append(key)
        return _NOTHING

    def get(self, key: int) -> Any:
        return self._memo[key]

    def add(self, method: Callable[[Any, Any], None], items: Any) -> Any:
        method(self._stack[-1], items)
        return _NOTHING

    def call(self, function: Callable[..., Any], arguments: Any) -> Any:
        """Nothing that can be called is ever on the stack but a stand-in."""
        if type(arguments) is not tuple or len(arguments) > _MOST_ARGUMENTS:
            raise ValueError("a call has no proper arguments")
        self._may_copy -= sum([len(each) for each in arguments if type(each) in _BUFFERS])
        if self._may_copy < 0:
            raise ValueError("it copies the same bytes over and over")
        return function(*arguments)

    def build(self, _: None) -> Any:
        unfinished, state = self.take(2)
        value = self.call(unfinished.finish, state)
        while unfinished.memo_keys:
            self._memo[unfinished.memo_keys.pop()] = value
        return value


_METHODS: dict[str, Callable[[_Machine, Any], Any] | None] = {
    # With no method, an opcode's argument is its value.
    "NONE INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT": None,
    "STRING BINSTRING SHORT_BINSTRING BINBYTES SHORT_BINBYTES BINBYTES8 BYTEARRAY8": None,
    "UNICODE BINUNICODE SHORT_BINUNICODE BINUNICODE8": None,
    "PROTO FRAME": lambda m, _: _NOTHING,
    "NEWTRUE": lambda m, _: True,
    "NEWFALSE": lambda m, _: False,
    "MARK": _Machine.mark,
    "MEMOIZE PUT BINPUT LONG_BINPUT": _Machine.put,
    "GET BINGET LONG_BINGET": _Machine.get,
    "EMPTY_TUPLE": lambda m, _: (),
    "TUPLE1": lambda m, _: tuple(m.take(1)),
    "TUPLE2": lambda m, _: tuple(m.take(2)),
    "TUPLE3": lambda m, _: tuple(m.take(3)),
    "TUPLE": lambda m, _: tuple(m.take()),
    "EMPTY_LIST": lambda m, _: [],
    "LIST": lambda m, _: m.take(),
    "APPEND": lambda m, _: m.add(list.extend, m.take(1)),
    "APPENDS": lambda m, _: m.add(list.extend, m.take()),
    "EMPTY_DICT": lambda m, _: {},
    "DICT": lambda m, _: _pairs(m.take()),
    "SETITEM": lambda m, _: m.add(dict.update, _pairs(m.take(2))),
    "SETITEMS": lambda m, _: m.add(dict.update, _pairs(m.take())),
    "EMPTY_SET": lambda m, _: set(),
    "ADDITEMS": lambda m, _: m.add(set.update, _keys(m.take())),
    "FROZENSET": lambda m, _: frozenset(_keys(m.take())),
    "GLOBAL": lambda m, names: stand_in(*names.split(" ", 1)),
    "STACK_GLOBAL": lambda m, _: stand_in(*m.take(2)),
    "REDUCE": lambda m, _: m.call(*m.take(2)),
    "BUILD": _Machine.build,
}
_OPCODES = {
    opcode.code.encode("latin-1"): (opcode.arg.reader if opcode.arg else None, method)
    for names, method in _METHODS.items()
    for opcode in pickletools.opcodes
    if opcode.name in names.split()
}


def _refusal(code: bytes) -> Exception:
    if not code:
        return ValueError("it is cut short")
    return BadData(f"its pickle has the opcode {code!r}, which plain values and arrays do not need")


def load_plain(data: bytes) -> Any:
    """Numbers, text, bytes and NumPy arrays, in lists, tuples, sets and dicts; else `BadData`.

    The arrays may be read-only.
    """
    plain.check_record_size(len(data))
    try:
        value = _Machine(data).run()
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise BadData(f"it is not a whole pickle ({error!s:.100})") from None
    plain.check_plain(value)
    return value
