"""The stand-in driver is strict and asynchronous, so that passing on it means something."""

import ctypes
import functools
import multiprocessing
import os
import resource
import signal
import struct
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
import standin
from cuda.bindings import driver, nvrtc
from standin.calls import (
    allocate,
    call,
    download,
    error,
    export_handle,
    handle_from,
    launch_probe,
    new_stream,
    probe_image,
    source_digest,
    stalled,
    use_device,
)

pytestmark = pytest.mark.standin

POISON = b"\xff"
LAZY_PEER = 1


def on_standin(**switches):
    """Run the test in a process of its own, since the driver and its switches load only once."""

    def decorate(test):
        @functools.wraps(test)
        def run():
            program = f"import devices.test_standin as tests; tests.{test.__name__}.__wrapped__()"
            result = subprocess.run(
                [sys.executable, "-c", program],
                cwd=Path(__file__).parents[1],
                env=standin.environment(**switches),
                capture_output=True,
                text=True,
                timeout=60,
            )
            assert result.returncode == 0, result.stderr

        return run

    return decorate


def other_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_other_thread(function, *arguments):
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def exit_code_in_fork(function):
    if (child := os.fork()) == 0:
        os._exit(function())
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def open_and_fill(handle, ordinal):
    use_device(ordinal)
    code, pointer = driver.cuIpcOpenMemHandle(handle_from(handle), LAZY_PEER)
    if code == 0:
        call("cuMemsetD8", pointer, 7, 4)
        call("cuCtxSynchronize")
    return code.name


@on_standin()
def test_devices_follow_cuda_visible_devices():
    assert error("cuDeviceGetCount") == "NOT_INITIALIZED"
    os.environ["CUDA_VISIBLE_DEVICES"] = "1,GPU-a0a0"
    call("cuInit", 0)
    assert call("cuDeviceGetCount") == 2
    assert b"stand-in" in call("cuDeviceGetName", 64, 0)
    assert [call("cuDeviceGetUuid", ordinal).bytes[0] for ordinal in (0, 1)] == [0xB1, 0xA0]
    assert error("cuDeviceGet", 2) == "INVALID_DEVICE"


@on_standin(memory_mb=1)
def test_device_memory_is_strict():
    use_device()
    pointer = allocate(100)
    assert download(pointer, 100) == POISON * 100
    assert error("cuMemcpyHtoD", pointer + 1, bytes(100), 100) == "INVALID_VALUE"
    assert error("cuMemAlloc", 1 << 20) == "OUT_OF_MEMORY"
    assert in_other_thread(error, "cuMemAlloc", 1) == "INVALID_CONTEXT"
    assert exit_code_in_fork(lambda: driver.cuMemAlloc(1)[0]) == 3
    assert exit_code_in_fork(lambda: driver.cuInit(0)[0]) == 3
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    assert exit_code_in_fork(lambda: ctypes.string_at(pointer, 1)[0]) == -signal.SIGSEGV
    call("cuMemFree", pointer)
    assert error("cuMemsetD8", pointer, 0, 1) == "INVALID_VALUE"
    assert error("cuMemFree", pointer) == "INVALID_VALUE"


@on_standin()
def test_pinned_memory_is_read_late_and_pageable_memory_at_once():
    use_device()
    stream, pointer = new_stream(), allocate(8)
    pinned, pageable = bytearray(b"old!"), bytearray(b"old!")
    assert error("cuMemHostRegister", pinned, 0, 0) == "INVALID_VALUE"
    call("cuMemHostRegister", pinned, 4, 0)
    assert error("cuMemHostRegister", pinned, 2, 0) == "HOST_MEMORY_ALREADY_REGISTERED"
    with stalled(stream):
        call("cuMemcpyHtoDAsync", pointer, pinned, 4, stream)
        call("cuMemcpyHtoDAsync", pointer + 4, pageable, 4, stream)
        pinned[:3] = pageable[:3] = b"new"
        assert download(pointer, 8) == POISON * 8
    call("cuStreamSynchronize", stream)
    assert download(pointer, 8) == b"new!old!"


@on_standin()
def test_streams_wait_for_events_and_for_the_legacy_stream():
    use_device()
    blocking, free, event = new_stream(blocking=True), new_stream(), call("cuEventCreate", 0)
    with stalled(0):
        assert error("cuStreamQuery", blocking) == "NOT_READY"
        assert error("cuStreamQuery", driver.CU_STREAM_PER_THREAD) == "NOT_READY"
        assert error("cuStreamQuery", free) == "SUCCESS"
    call("cuCtxSynchronize")
    with stalled(blocking):
        call("cuEventRecord", event, 0)
        call("cuStreamWaitEvent", free, event, 0)
        time.sleep(0.02)
        assert error("cuEventQuery", event) == error("cuStreamQuery", free) == "NOT_READY"
    call("cuStreamSynchronize", free)
    assert error("cuEventQuery", event) == "SUCCESS"


@on_standin(delay_copy_ms=100)
def test_a_delay_slows_the_stream():
    use_device()
    pointer, start, end = allocate(8), call("cuEventCreate", 0), call("cuEventCreate", 0)
    call("cuEventRecord", start, 0)
    call("cuMemcpyDtoD", pointer, pointer + 4, 4)
    call("cuEventRecord", end, 0)
    call("cuEventSynchronize", end)
    assert call("cuEventElapsedTime", start, end) >= 100


@on_standin()
def test_only_a_relaxed_thread_may_wait_during_a_capture():
    use_device()
    stream, event, modes = new_stream(), call("cuEventCreate", 0), driver.CUstreamCaptureMode

    def wait(mode):
        call("cuThreadExchangeStreamCaptureMode", mode)
        return error("cuEventSynchronize", event)

    call("cuStreamBeginCapture", stream, modes.CU_STREAM_CAPTURE_MODE_GLOBAL)
    assert in_other_thread(wait, modes.CU_STREAM_CAPTURE_MODE_RELAXED) == "SUCCESS"
    assert call("cuStreamIsCapturing", stream).name.endswith("ACTIVE")
    refusal = in_other_thread(wait, modes.CU_STREAM_CAPTURE_MODE_GLOBAL)
    assert refusal == "STREAM_CAPTURE_UNSUPPORTED"
    assert error("cuStreamEndCapture", stream) == "STREAM_CAPTURE_INVALIDATED"


@on_standin()
def test_ipc_shares_memory_and_guards_it_until_the_importer_dies():
    use_device()
    pointer, freed = allocate(1024), allocate(1024)
    handle, stale = export_handle(pointer + 512), export_handle(freed)
    call("cuMemFree", freed)
    assert handle == export_handle(pointer)
    assert open_and_fill(handle, 0) == "CUDA_ERROR_INVALID_CONTEXT"
    with other_process() as other:
        assert other.submit(open_and_fill, stale, 1).result() == "CUDA_ERROR_INVALID_HANDLE"
        assert other.submit(open_and_fill, handle, 1).result() == "CUDA_SUCCESS"
        assert download(pointer, 5) == b"\7\7\7\7" + POISON
        assert error("cuMemFree", pointer) == "ILLEGAL_STATE"
        os.kill(other.submit(os.getpid).result(), signal.SIGKILL)
    call("cuMemFree", pointer)


@on_standin(no_peer=1)
def test_without_peer_access_a_handle_opens_only_on_its_own_device():
    use_device()
    handle = export_handle(allocate(4))
    with other_process() as other:
        results = list(other.map(open_and_fill, [handle, handle], [1, 0]))
    assert results == ["CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", "CUDA_SUCCESS"]


@on_standin(no_ipc=1)
def test_ipc_export_can_be_switched_off():
    use_device()
    assert error("cuIpcGetMemHandle", allocate(4)) == "NOT_SUPPORTED"


@on_standin(no_ipc="open")
def test_ipc_opening_can_be_switched_off():
    use_device()
    assert open_and_fill(export_handle(allocate(4)), 0) == "CUDA_ERROR_NOT_SUPPORTED"


@on_standin(exclusive_of=1)
def test_exclusive_mode_refuses_other_processes():
    call("cuInit", 0)
    assert error("cuDevicePrimaryCtxRetain", 0) == "DEVICE_UNAVAILABLE"


@on_standin(fail_launch=2)
def test_kernels_follow_offsets_and_a_failed_launch_is_sticky():
    use_device()
    base, target = allocate(4), allocate(16)
    assert launch_probe(base, grid=(1, 65536, 1)) == "INVALID_VALUE"
    assert launch_probe(base, block=(1024, 2, 1)) == "INVALID_VALUE"
    assert launch_probe(base, target - base, 5, grid=(2, 1, 1), block=(2, 1, 1)) == "SUCCESS"
    assert struct.unpack("4I", download(target, 16)) == (5, 6, 7, 8)
    assert launch_probe(base) == "SUCCESS"
    assert error("cuCtxSynchronize") == error("cuMemAlloc", 1) == "ILLEGAL_ADDRESS"


@on_standin()
def test_a_bad_access_fails_the_context():
    use_device(1)
    on_other_device, pageable = allocate(4), ctypes.c_uint32()
    for base, offset, expected in [
        (None, 1 << 16, "ILLEGAL_ADDRESS"),
        (None, 1, "MISALIGNED_ADDRESS"),
        (on_other_device, 0, "ILLEGAL_ADDRESS"),
        (ctypes.addressof(pageable), 0, "ILLEGAL_ADDRESS"),
    ]:
        use_device(0)
        launch_probe(base or allocate(8), offset)
        assert error("cuCtxSynchronize") == expected
        call("cuDevicePrimaryCtxRelease", 0)


def compile_images(digest, architecture):
    source = b'__device__ char digest[] = "%s";' % digest.encode()
    _, program = nvrtc.nvrtcCreateProgram(source, b"digest.cu", 0, [], [])
    assert nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_%d" % architecture])[0] == 0
    cubin = bytes(nvrtc.nvrtcGetCUBINSize(program)[1])
    ptx = bytes(nvrtc.nvrtcGetPTXSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    nvrtc.nvrtcGetPTX(program, ptx)
    return cubin, ptx


@on_standin()
def test_only_images_of_the_same_source_and_architecture_load():
    use_device()
    for digest, architecture, expected in [
        (source_digest(), 80, ["SUCCESS", "SUCCESS"]),
        ("0" * 64, 80, ["INVALID_IMAGE", "INVALID_IMAGE"]),
        (source_digest(), 90, ["NO_BINARY_FOR_GPU", "INVALID_PTX"]),
    ]:
        images = compile_images(digest, architecture)
        assert [error("cuModuleLoadData", image) for image in images] == expected
    module = call("cuModuleLoadData", probe_image(source_digest()))
    assert error("cuModuleGetFunction", module, b"render") == "NOT_FOUND"


@on_standin()
def test_short_lived_threads_leave_nothing_behind():
    context = use_device()

    def work():
        call("cuCtxSetCurrent", context)
        stream, event, pointer = new_stream(), call("cuEventCreate", 0), allocate(4)
        for queue in (stream, driver.CU_STREAM_PER_THREAD):
            call("cuEventRecord", event, queue)
            call("cuEventSynchronize", event)
        held = standin.live()
        call("cuMemFree", pointer)
        call("cuEventDestroy", event)
        call("cuStreamDestroy", stream)
        return held

    held = in_other_thread(work)
    assert held == {"allocations": 1, "imports": 0, "registrations": 0, "events": 1, "streams": 1}
    descriptors = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        in_other_thread(work)
    assert not any(standin.live().values())
    assert len(os.listdir("/proc/self/fd")) == descriptors
    while len(os.listdir("/proc/self/task")) > 1:
        time.sleep(0.01)


@on_standin(delay_ms=1)
def use_pycuda():
    import numpy as np
    import pycuda.autoinit
    import pycuda.driver
    from pycuda import gpuarray

    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    stream = pycuda.driver.Stream()
    array = gpuarray.to_gpu_async(values, stream=stream)
    stream.synchronize()
    assert (array.copy().get() == values).all()
    assert (array[:, 1:, :2].get() == values[:, 1:, :2]).all()
    assert len(pycuda.driver.mem_get_ipc_handle(array.gpudata)) == 64


@pytest.mark.needs("pycuda")
def test_pycuda_runs_unmodified():
    use_pycuda()
