"""Short forms of driver calls, for tests that run on the stand-in."""

import ctypes
import hashlib
from contextlib import contextmanager

from cuda.bindings import driver

from standin import ROOT


def call(name, *arguments):
    """Make a call that must succeed, and return what it gives."""
    code, *results = getattr(driver, name)(*arguments)
    assert code == 0, f"{name} gave {code.name}"
    return results[0] if len(results) == 1 else results


def error(name, *arguments):
    """Make a call, and return the name of its result without the prefix."""
    return getattr(driver, name)(*arguments)[0].name.removeprefix("CUDA_").removeprefix("ERROR_")


def use_device(ordinal=0):
    call("cuInit", 0)
    context = call("cuDevicePrimaryCtxRetain", ordinal)
    call("cuCtxSetCurrent", context)
    return context


def allocate(size):
    return int(call("cuMemAlloc", size))


def new_stream(blocking=False):
    return call("cuStreamCreate", 0 if blocking else 1)


def download(pointer, size):
    """Read device memory, without waiting for non-blocking streams."""
    data = bytearray(size)
    call("cuMemcpyDtoH", data, pointer, size)
    return bytes(data)


def export_handle(pointer):
    handle = call("cuIpcGetMemHandle", pointer)
    return ctypes.string_at(handle.getPtr(), 64)


def handle_from(data):
    handle = driver.CUipcMemHandle()
    ctypes.memmove(handle.getPtr(), data, 64)
    return handle


@contextmanager
def stalled(stream):
    """Hold back everything that is queued on `stream` inside the block."""
    flag = call("cuMemHostAlloc", 4, 0)
    ctypes.c_uint32.from_address(flag).value = 0
    call("cuStreamWaitValue32", stream, flag, 1, 0)
    try:
        yield
    finally:
        ctypes.c_uint32.from_address(flag).value = 1


def source_digest():
    folder = ROOT / "kernels"
    sources = [folder / name for name in ("colour.h", "passes.h", "plan.h")]
    sources += (folder / "cuda").iterdir()
    sources.sort(key=lambda source: source.name)
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def probe_image(digest):
    """As much of a PTX file as the stand-in reads, naming its built-in kernel."""
    digits = ", ".join(map(str, digest.encode()))
    return f".target sm_80\n.global .b8 digest[65] = {{{digits}}};\n.entry standin_probe\0".encode()


def launch_probe(base, offset=0, first=0, grid=(1, 1, 1), block=(1, 1, 1)):
    """Write `first`, `first + 1`, ... as uint32 at `base + offset`; return the launch's result."""
    module = call("cuModuleLoadData", probe_image(source_digest()))
    function = call("cuModuleGetFunction", module, b"standin_probe")
    arguments = (base, offset, first), (ctypes.c_void_p, ctypes.c_longlong, ctypes.c_uint)
    return error("cuLaunchKernel", function, *grid, *block, 0, 0, arguments, 0)
