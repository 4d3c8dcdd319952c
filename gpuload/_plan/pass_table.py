"""A view's passes as the kernels' records, with a place in scratch memory for each picture."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from gpuload._plan import records
from gpuload._plan.layout import align
from gpuload._plan.passes import Pass
from gpuload._plan.reach import Window

_FROM_GREY = (1, 0, 0, 0) * 3
_FROM_RGB = (1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0)
_WEIGHTS_BYTES = records.PASS["weights"].itemsize


class Place(NamedTuple):
    """The planes of one window, one after another from `offset` on."""

    window: Window
    offset: int
    stride: int
    plane_bytes: int


class Turn(NamedTuple):
    """One direction of flow, from its own levels and those of the job `partner` further on."""

    partner: int
    own: float
    other: float


def place(windows: Sequence[Window], channels: int) -> tuple[list[Place], int]:
    """The pictures take turns with two halves. Also gives the bytes that a job needs in all."""
    strides = [
        -((x0 - x1 - 1) // records.ROW_ALIGN) * records.ROW_ALIGN for x0, _, x1, _ in windows
    ]
    planes = [stride * (y1 - y0) for stride, (_, y0, _, y1) in zip(strides, windows, strict=True)]
    # The CPU reads and writes a vector's bytes before a picture's first.
    second = align(records.SCRATCH_HEAD + channels * max(planes[::2]) + records.ROW_ALIGN)
    places = [
        Place(window, second if number % 2 else records.SCRATCH_HEAD, stride, plane)
        for number, (window, stride, plane) in enumerate(zip(windows, strides, planes, strict=True))
    ]
    return places, align(second + channels * max(planes[1::2], default=0))


def pass_record(each: Pass, at: Place, channels: int, view: int, turn: Turn | None) -> bytes:
    planes: list[float] = []
    for number in range(3):
        offset = at.offset + (number if channels == 3 else 0) * at.plane_bytes
        planes += offset, at.stride, *at.window, 0, 0, 1, 1, 0
    to_rgb: Sequence[float] = _FROM_RGB if channels == 3 else _FROM_GREY
    if turn:
        to_rgb = (turn.own, turn.other, 0, 127.5 * (1 - turn.own - turn.other)) * 3
    sampling = each.sampling
    record = records.PASS_START.pack(
        *(*planes, 3 if turn else channels, *each.size, False, *to_rgb),
        *(each.kind, channels, turn.partner if turn else 0, view, each.measure, sampling.edge),
        *(len(each.weights) or sampling.taps, each.factor or sampling.slope),
        *(*each.matrix, *map(round, each.fill), 0),
    )
    weights = struct.pack(f"{len(each.weights)}h", *each.weights)
    return record + weights.ljust(_WEIGHTS_BYTES, b"\0") + each.table
