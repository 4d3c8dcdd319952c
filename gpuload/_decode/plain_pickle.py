"""Pickles of plain values and NumPy arrays, read without running anything that they name.

`pickle.Unpickler` is not safe even with `find_class` narrowed: one changed byte makes it allocate
gigabytes for its memo, a nested key overflows its stack, and NumPy trusts the state that it is
given. So `pickletools` splits the opcodes, and this module carries out the few that data need.
"""

import pickletools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from gpuload._base.errors import BadData
from gpuload._decode import plain

_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"}
    | {"STRING", "BINSTRING", "SHORT_BINSTRING", "BINBYTES", "SHORT_BINBYTES", "BINBYTES8"}
    | {"UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BYTEARRAY8"}
)
_FRESH: dict[str, Callable[[], Any]] = {
    "EMPTY_LIST": list,
    "EMPTY_TUPLE": tuple,
    "EMPTY_DICT": dict,
    "EMPTY_SET": set,
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
}
_MOST_OPCODES = 4 * plain.MAX_VALUES
_MOST_COPIES = 16
_MOST_ARGUMENTS = 9


@dataclass
class _Unfinished:
    """A dtype or an array whose state is yet to come, and where the memo holds it."""

    finish: Callable[..., Any]
    memo_keys: list[int] = field(default_factory=list)


def _as_bytes(data: Any = b"", *_: Any) -> bytes:
    """Old protocols spell bytes as Latin-1 text."""
    return data.encode("latin-1") if isinstance(data, str) else b"" + data


def _dtype(code: Any, *_: Any) -> _Unfinished:
    if not isinstance(code, str):
        raise ValueError("a dtype has no name")
    return _Unfinished(lambda _version, byte_order, *_: plain.plain_dtype(byte_order + code))


def _array(_version: Any, shape: Any, dtype: Any, fortran: Any, data: Any) -> Any:
    return plain.array_from(_as_bytes(data), dtype, shape, "F" if fortran else "C")


def _from_buffer(data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> Any:
    if order == "K":
        return plain.array_from(data, dtype, shape).transpose(axes)
    return plain.array_from(data, dtype, shape, order)


def _scalar(dtype: Any, data: Any) -> Any:
    return plain.array_from(_as_bytes(data), dtype, ())[()]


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


_STAND_INS: dict[str, Callable[..., Any]] = {
    "numpy.dtype": _dtype,
    "numpy.ndarray": lambda: None,  # only ever an argument of _reconstruct
    "numpy.core.multiarray._reconstruct": lambda *_: _Unfinished(_array),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _as_bytes,
    "__builtin__.bytes": _as_bytes,
}


def _stand_in(module: Any, name: Any) -> Callable[..., Any]:
    full = ".".join([module, name])
    if found := _STAND_INS.get(full.replace("numpy._core.", "numpy.core.")):
        return found
    raise BadData(
        f"its pickle names {full!r:.80}, and loading that could run code; store only numbers, "
        "text, bytes, lists, dicts and NumPy arrays"
    )


class _Machine:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._may_copy = _MOST_COPIES * len(data)
        self._stack: list[Any] = []
        self._outer: list[list[Any]] = []  # the stacks below each mark
        self._memo: dict[int, Any] = {}

    def run(self) -> Any:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(self._data)):
            if opcode.name in _LITERALS:
                self._stack.append(argument)
            else:
                self._step(opcode.name, argument)
            if count > _MOST_OPCODES:
                plain.check_value_count(count)
        return self._stack.pop()

    def _marked(self) -> list[Any]:
        items, self._stack = self._stack, self._outer.pop()
        return items

    def _top(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _step(self, name: str, argument: Any) -> None:
        made: Any
        match name:
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT" | "PUT":
                key = len(self._memo) if argument is None else argument
                made = self._memo[key] = self._stack.pop()
                if isinstance(made, _Unfinished):
                    made.memo_keys.append(key)
            case "BINGET" | "LONG_BINGET" | "GET":
                made = self._memo[argument]
            case "PROTO" | "FRAME" | "STOP":
                return
            case "MARK":
                if len(self._outer) > 2 * plain.MAX_NESTING:
                    raise plain.too_deep()
                self._outer.append(self._stack)
                self._stack = []
                return
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                made = tuple(self._top(int(name[-1])))
            case "TUPLE":
                made = tuple(self._marked())
            case "APPEND" | "APPENDS":
                items = self._top(1) if name == "APPEND" else self._marked()
                list.extend(made := self._stack.pop(), items)
            case "SETITEM" | "SETITEMS":
                items = self._top(2) if name == "SETITEM" else self._marked()
                dict.update(made := self._stack.pop(), _pairs(items))
            case "ADDITEMS":
                items = self._marked()
                set.update(made := self._stack.pop(), _keys(items))
            case "LIST":
                made = self._marked()
            case "DICT":
                made = _pairs(self._marked())
            case "FROZENSET":
                made = frozenset(_keys(self._marked()))
            case "GLOBAL":
                made = _stand_in(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                made = _stand_in(*self._top(2))
            case "REDUCE":
                function, arguments = self._top(2)  # nothing callable is there but a stand-in
                made = self._call(function, arguments)
            case "BUILD":
                unfinished, state = self._top(2)
                made = self._call(unfinished.finish, state)
                self._memo.update(dict.fromkeys(unfinished.memo_keys, made))
                unfinished.memo_keys.clear()
            case _ if name in _FRESH:
                made = _FRESH[name]()
            case _:
                raise BadData(f"its pickle uses {name}, which plain values and arrays do not need")
        self._stack.append(made)

    def _call(self, function: Callable[..., Any], arguments: Any) -> Any:
        if type(arguments) is not tuple or len(arguments) > _MOST_ARGUMENTS:
            raise ValueError("a call has no proper arguments")
        self._may_copy -= sum(len(a) for a in arguments if isinstance(a, str | bytes | bytearray))
        if self._may_copy < 0:
            raise ValueError("it copies the same bytes over and over")
        return function(*arguments)


def load_plain(data: bytes) -> Any:
    """Numbers, text, bytes and NumPy arrays, in lists, tuples, sets and dicts; else `BadData`.

    The arrays may be read-only.
    """
    plain.check_record_size(len(data))
    try:
        value = _Machine(bytes(data)).run()
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
        raise BadData(f"it is not a whole pickle ({error!s:.100})") from None
    plain.check_plain(value)
    return value
