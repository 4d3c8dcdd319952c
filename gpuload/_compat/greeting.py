"""The trainer's one pickle, `(shape, dtype, handle)`, received on loopback and read safely."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import zmq

from gpuload._base.errors import LoaderError, LoaderWarning, describe, printable
from gpuload._formats.plain.pickles import unpickle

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


def _unpack(message: bytes) -> tuple[tuple[int, ...], str, bytes]:
    if len(message) > _LONGEST_PICKLE:
        raise ValueError(f"it has {len(message):,} bytes")
    shape, dtype, handle = unpickle(message)
    dtype = dtype.str if isinstance(dtype, np.dtype) else dtype
    sizes = ((type(size) is int or isinstance(size, np.integer)) and size > 0 for size in shape)
    if not all(sizes) or not isinstance(dtype, str):
        raise ValueError("its shape or dtype is something else")
    if not isinstance(handle, bytes | bytearray) or len(handle) != _HANDLE_BYTES:
        raise ValueError(f"its handle is not {_HANDLE_BYTES} bytes")
    return tuple(map(int, shape)), dtype, bytes(handle)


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
