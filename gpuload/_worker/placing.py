"""Putting a loaded sample into its batch: rendered, or as a plan for the GPU."""

import numpy as np
from numpy.typing import NDArray

from gpuload._channel.messages import wire_text
from gpuload._devices.host_memory import HostHandle, HostMemory
from gpuload._plan.layout import Layout, encode_fields, layout_of
from gpuload._worker.sample import Sample
from gpuload._worker.tasks import Loaded, NeedsRoom, Target, Task

_PLAN_HEADROOM = 1.1


class Placer:
    """`cached_planes` is the host cache, which plans may point into."""

    def __init__(self, cached_planes: NDArray[np.uint8] | None) -> None:
        self._cached_planes = cached_planes
        self._opened: dict[HostHandle, HostMemory] = {}
        self._era = 0

    def enter(self, era: int) -> None:
        if era != self._era:
            self._era = era
            self._opened.clear()

    def place(self, sample: Sample, task: Task, row: int) -> Loaded | NeedsRoom:
        fields = encode_fields(tuple(sample.fields))
        layout = layout_of(fields, task.rows)
        launch = sample.seal(layout, row)
        plan_bytes = sample.arena.size if launch else 0
        target = task.target
        if target is None or not _fits(layout, plan_bytes, target):
            # Room for the whole frames, since the next sample's crop may be larger.
            whole_bytes = plan_bytes / max(sample.decoded_share, 0.05)
            return NeedsRoom(fields, int(whole_bytes * _PLAN_HEADROOM))

        memory = self._open(target.memory)
        small = []
        for field in layout.fields:
            if field.kind == "small":
                small.append(sample.values[field.name].tobytes())
            elif field.kind == "array" and (field.batch_axis is not None or row == 0):
                value, offset = sample.values[field.name], layout.row_offset(field, row)
                np.ndarray(value.shape, value.dtype, memory, offset)[...] = value
        if target.plan_stride:
            start = target.plans_at + row * target.plan_stride
            memory[start : start + plan_bytes] = sample.arena.data()[:plan_bytes]
        elif launch:
            sample.arena.render(memory, self._cached_planes)
        warnings = list(map(wire_text, sample.warnings))
        hit = sum(sample.cache_hits) / max(len(sample.cache_hits), 1)
        return Loaded(fields, b"".join(small), plan_bytes, launch, warnings, hit)

    def _open(self, handle: HostHandle) -> NDArray[np.uint8]:
        if (memory := self._opened.get(handle)) is None:
            memory = self._opened[handle] = HostMemory.open(handle, populate=True)
        return memory.array


def _fits(layout: Layout, plan_bytes: int, target: Target) -> bool:
    if target.plan_stride:
        return layout.array_bytes <= target.plans_at and plan_bytes <= target.plan_stride
    return layout.nbytes <= target.memory.nbytes
