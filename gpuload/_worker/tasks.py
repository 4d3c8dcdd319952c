"""What the loader process and a worker say to each other, over a socket pair."""

import socket
import struct
from typing import Any, Generic, TypeVar

import msgspec

from gpuload._devices.host_memory import HostHandle
from gpuload._plan.launch import Launch

_LENGTH = struct.Struct("<I")

Row = tuple[int, int, int, bool]  # place in the batch, index, repeat, valid


class Target(msgspec.Struct, frozen=True, array_like=True):
    """Where a batch's samples go.

    With `plan_stride` 0, `memory` is the batch itself and workers render into it. Otherwise it is
    staging: the batch's arrays, then from `plans_at` one plan a row, `plan_stride` bytes apart.
    """

    memory: HostHandle
    plans_at: int = 0
    plan_stride: int = 0


class Task(msgspec.Struct, frozen=True, array_like=True):
    """Load `items` into a batch of `rows`.

    With no target, the worker only reports the room that they need. Memory that was opened under
    another `era` is no longer wanted.
    """

    seed: int
    epoch: int
    rows: int
    items: list[Row]
    target: Target | None
    era: int
    on_gpu: bool
    padding: dict[str, int]
    progress: float  # the share of the epoch that comes before the batch


class Loaded(msgspec.Struct, frozen=True, array_like=True, tag=0):
    fields: bytes
    small: bytes
    plan_bytes: int
    launch: Launch | None
    warnings: list[str]
    cache_hit: float


class NeedsRoom(msgspec.Struct, frozen=True, array_like=True, tag=1):
    fields: bytes
    plan_bytes: int


class Failed(msgspec.Struct, frozen=True, array_like=True, tag=2):
    cause: str
    trace: str = ""


class Again(msgspec.Struct, frozen=True, array_like=True, tag=3):
    """The sample is good, but cannot be collated without the rest of its batch."""


Outcome = Loaded | NeedsRoom | Failed | Again


class Reply(msgspec.Struct, frozen=True, array_like=True):
    outcomes: list[Outcome]
    counters: dict[str, float]


Incoming = TypeVar("Incoming")


class Pipe(Generic[Incoming]):
    """Length-prefixed messages. A peer that stops in mid-message never blocks `receive`."""

    def __init__(self, connection: socket.socket, incoming: type[Incoming]) -> None:
        self.socket = connection
        self._decoder = msgspec.msgpack.Decoder(incoming)
        self._buffer = bytearray()

    def send(self, message: Any) -> None:
        data = msgspec.msgpack.encode(message)
        self.socket.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self) -> list[Incoming]:
        """One read's worth of messages. Raises `ConnectionError` when the peer has gone."""
        data = self.socket.recv(1 << 16)
        if not data:
            raise ConnectionResetError
        self._buffer += data
        messages = []
        while len(self._buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(self._buffer)[0]
            if len(self._buffer) < end:
                break
            messages.append(self._decoder.decode(self._buffer[_LENGTH.size : end]))
            del self._buffer[:end]
        return messages
