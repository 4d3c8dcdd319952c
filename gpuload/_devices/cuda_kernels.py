"""Launching the fused pass of kernels/cuda/tiled.cu."""

import ctypes
import math
from typing import Any

from gpuload._devices.cuda_driver import Context, call, device_attribute
from gpuload._devices.cuda_memory import DeviceBuffer
from gpuload._devices.nvrtc import compile_kernels
from gpuload._plan.launch import Launch
from gpuload._plan.tiles import TILES, Tile

_MAX_GRID_SIDE = 65535
_POINTER, _OFFSET = ctypes.c_void_p, ctypes.c_longlong
_RENDER_TYPES = _POINTER, _OFFSET, _POINTER, _POINTER
_MEASURE_TYPES = *_RENDER_TYPES, ctypes.c_int


class Kernels:
    def __init__(self, context: Context) -> None:
        major, minor = (
            device_attribute(context.ordinal, f"COMPUTE_CAPABILITY_{part}")
            for part in ("MAJOR", "MINOR")
        )
        module = context.call("cuModuleLoadData", compile_kernels(10 * major + minor))
        context.release_with(self, "cuModuleUnload", module)
        self._functions = {
            (name, tile): context.call(
                "cuModuleGetFunction", module, f"{name}_{tile.name}".encode()
            )
            for name in ("render", "measure")
            for tile in TILES
        }
        self.unpack = int(context.call("cuModuleGetFunction", module, b"unpack"))  # for NVDEC
        self.mix = context.call("cuModuleGetFunction", module, b"mix")
        self._partial_sums = DeviceBuffer(context)

    def render(
        self, launch: Launch, plans: int, plan_stride: int, cache: int, batch: int, stream: Any
    ) -> None:
        """Queue the fused pass. Use one stream for all calls, with the context current."""
        if max(launch.jobs, launch.rows) > _MAX_GRID_SIDE:
            raise ValueError(
                f"the GPU takes at most {_MAX_GRID_SIDE} samples a batch and pictures a sample"
            )

        def start(name: str, tile: Tile, types: tuple[Any, ...], *last: int) -> None:
            arguments = (plans, plan_stride, cache, *last), types
            sizes = *launch.grid(tile), tile.threads, 1, 1
            call("cuLaunchKernel", self._functions[name, tile], *sizes, 0, stream, arguments, 0)

        for tile in (TILES[number] for number in launch.tiles):
            if launch.needs_mean:
                sums = self._partial_sums.reserve(4 * math.prod(launch.grid(tile)), stream)
                for phase in (0, 1):
                    start("measure", tile, _MEASURE_TYPES, sums, phase)
            start("render", tile, _RENDER_TYPES, batch)
