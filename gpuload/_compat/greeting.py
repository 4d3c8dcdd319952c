"""The trainer's one pickle, `(shape, dtype, handle)`, received on loopback and read safely."""

import io
import math
import pickle
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import zmq

from gpuload._base.errors import LoaderError, LoaderWarning, describe, printable

_HANDLE_BYTES = 64
_LONGEST_PICKLE = 4096
_LONGEST_MESSAGE = 1 << 24  # ZeroMQ drops a longer one in silence, so this is generous
_FLOAT32 = ("float32", "f4", "<f4", "=f4")


@contextmanager
def listening(port: int) -> Iterator["zmq.Socket[bytes]"]:
    with zmq.Context() as context, context.socket(zmq.PAIR) as socket:
        socket.linger = 0
        socket.maxmsgsize = _LONGEST_MESSAGE
        try:
            socket.bind(f"tcp://127.0.0.1:{port}")
        except zmq.ZMQError as error:
            raise LoaderError(
                f"port {port} on 127.0.0.1 cannot be bound ({error.strerror}); give each loader "
                "its own sock_data_2"
            ) from None
        yield socket


class _Dtype:
    """Takes the place of `numpy.dtype`, so that the pickle runs none of NumPy's code."""

    def __init__(self, code: str, *_: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code


def _scalar(dtype: _Dtype, data: bytes) -> int:
    if dtype.code[1] not in "iu":
        raise ValueError(f"a size is of type {dtype.code}")
    return int.from_bytes(data, "big" if dtype.code[0] == ">" else "little")


def _bytes(data: bytes | str, *_: object) -> bytes:
    """Old pickle protocols spell bytes as Latin-1 text."""
    return data.encode("latin-1") if isinstance(data, str) else b"" + data


_ALLOWED = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "float32"): "float32",
    ("numpy.core.multiarray", "scalar"): _scalar,
    ("numpy._core.multiarray", "scalar"): _scalar,
    ("builtins", "bytearray"): _bytes,
    ("__builtin__", "bytearray"): _bytes,
    ("_codecs", "encode"): _bytes,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return _ALLOWED[module, name]


def _unpack(message: bytes) -> tuple[tuple[int, ...], str, bytes]:
    if len(message) > _LONGEST_PICKLE:
        raise ValueError(f"it has {len(message):,} bytes")
    shape, dtype, handle = _Unpickler(io.BytesIO(message)).load()
    dtype = dtype.code if isinstance(dtype, _Dtype) else dtype
    if not all(type(size) is int and size > 0 for size in shape) or not isinstance(dtype, str):
        raise ValueError("its shape or dtype is something else")
    if not isinstance(handle, bytes | bytearray) or len(handle) != _HANDLE_BYTES:
        raise ValueError(f"its handle is not {_HANDLE_BYTES} bytes")
    return tuple(shape), dtype, bytes(handle)


def read_handle(message: bytes, expected: tuple[int, ...]) -> bytes:
    """The IPC handle of a float32 buffer that holds a batch of shape `expected`."""
    try:
        shape, dtype, handle = _unpack(message)
    except Exception as error:
        raise LoaderError(
            "the message on the socket is not the pickle (shape, dtype, handle), and was refused "
            f"({printable(describe(error)):.200}); send (array.shape, array.dtype, "
            "mem_get_ipc_handle(array.ptr))"
        ) from None
    if dtype not in _FLOAT32:
        raise LoaderError(f"the trainer's buffer must be float32, not {dtype!r:.20}")
    if shape != expected:
        mismatch = (
            f"the trainer's buffer has shape {shape}, but config describes {expected}: "
            "(channels, img_scale_x, img_scale_y, num_seq * num_timesteps)"
        )
        if math.prod(shape) != math.prod(expected):
            raise LoaderError(f"{mismatch}; make them agree")
        warnings.warn(f"{mismatch}; it is filled in that order", LoaderWarning, stacklevel=2)
    return handle
