"""Compiling kernels/fused.cu with NVRTC, and launching it."""

import ctypes
import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from gpuload import _native
from gpuload._base import files
from gpuload._devices.cuda_driver import INSTALL_HINT, Context, CudaError, call, device_attribute
from gpuload._devices.cuda_memory import DeviceMemory

# As in kernels/fused.cu.
_THREADS = 256
_ROWS_PER_THREAD = 8
_MAX_GRID_SIDE = 65535

_SOURCES = ("colour.h", "fused.cu", "plan.h")
_POINTER, _OFFSET = ctypes.c_void_p, ctypes.c_longlong


def _nvrtc(name: str, *arguments: Any) -> Any:
    try:
        from cuda.bindings import nvrtc

        result, *values = getattr(nvrtc, name)(*arguments)
    except Exception as error:
        raise CudaError(f"NVRTC cannot be loaded ({error!s:.100}); {INSTALL_HINT}") from None
    if result:
        raise CudaError(f"{name} failed: {result.name}")
    return values[0] if len(values) == 1 else values


def _output(program: Any, kind: str) -> bytes:
    buffer = bytearray(_nvrtc(f"nvrtcGet{kind}Size", program))
    _nvrtc(f"nvrtcGet{kind}", program, buffer)
    return bytes(buffer)


def compile_kernels(capability: int) -> bytes:
    """A cubin for a compute capability (90 for 9.0), or PTX for a GPU newer than NVRTC."""
    folder = Path(_native.__file__).parent / "_kernels"
    sources = {name.encode(): (folder / name).read_bytes() for name in _SOURCES}
    digest = hashlib.sha256(b"".join(sources.values())).hexdigest()
    version = _nvrtc("nvrtcVersion")
    known = [arch for arch in _nvrtc("nvrtcGetSupportedArchs") if arch <= capability]
    if not known:
        raise CudaError(
            f"NVRTC {version[0]} does not support compute capability {capability / 10}; "
            "install gpuload with its cuda12 extra"
        )
    exact = capability in known
    options = [
        f"--gpu-architecture={'sm' if exact else 'compute'}_{max(known)}",
        "--std=c++17",
        "--fmad=false",  # the colour arithmetic rounds as it does on the CPU
        f'-DSOURCE_DIGEST="{digest}"',
    ]
    key = f"{version}{options}"
    if image := files.recall("kernels", key):
        return image

    main = sources.pop(b"fused.cu")
    headers, names = list(sources.values()), list(sources)
    program = _nvrtc("nvrtcCreateProgram", main, b"fused.cu", len(headers), headers, names)
    try:
        _nvrtc(
            "nvrtcCompileProgram", program, len(options), [option.encode() for option in options]
        )
        image = _output(program, "CUBIN" if exact else "PTX")
    except CudaError as error:
        raise CudaError(f"{error}\n{_output(program, 'ProgramLog').decode()}") from None
    finally:
        _nvrtc("nvrtcDestroyProgram", program)
    files.remember("kernels", key, image)
    return image


class Launch(NamedTuple):
    """The extent of a batch's plans: the largest job count and output size among its rows."""

    rows: int
    jobs: int
    width: int
    height: int
    needs_mean: bool


class Kernels:
    def __init__(self, context: Context) -> None:
        self._context = context
        major, minor = (
            device_attribute(context.ordinal, f"COMPUTE_CAPABILITY_{part}")
            for part in ("MAJOR", "MINOR")
        )
        module = context.call("cuModuleLoadData", compile_kernels(10 * major + minor))
        context.release_with(self, "cuModuleUnload", module)
        self._render = context.call("cuModuleGetFunction", module, b"render")
        self._measure = context.call("cuModuleGetFunction", module, b"measure")
        self._partials: DeviceMemory | None = None

    def render(
        self, launch: Launch, plans: int, plan_stride: int, cache: int, batch: int, stream: Any
    ) -> None:
        """Queue the fused pass. Use one stream for all calls, with the context current."""
        if max(launch.jobs, launch.rows) > _MAX_GRID_SIDE:
            raise ValueError(
                f"the GPU takes at most {_MAX_GRID_SIDE} samples a batch and pictures a sample"
            )

        def start(kernel: Any, tiles: int, last: tuple[int, ...], types: tuple[Any, ...]) -> None:
            arguments = (plans, plan_stride, cache, *last), (_POINTER, _OFFSET, _POINTER, *types)
            grid = tiles, launch.jobs, launch.rows
            call("cuLaunchKernel", kernel, *grid, _THREADS, 1, 1, 0, stream, arguments, 0)

        if launch.needs_mean:
            nbytes = launch.rows * launch.jobs * _THREADS * 4
            if self._partials is None or self._partials.nbytes < nbytes:
                call("cuStreamSynchronize", stream)
                self._partials = DeviceMemory(self._context, nbytes)
            for phase in (0, 1):
                start(self._measure, 1, (self._partials.address, phase), (_POINTER, ctypes.c_int))
        threads = launch.width * -(-launch.height // _ROWS_PER_THREAD)
        start(self._render, -(-threads // _THREADS), (batch,), (_POINTER,))
