"""`gpuload doctor`."""

import json

import pytest
import standin
from support.loading import run_gpuload

from gpuload._devices.cuda_driver import Context
from gpuload._server.kernel_check import kernel_fault


def findings(**options):
    result = run_gpuload("doctor", "--json", **options)
    assert result.returncode == 0, result.stderr
    return {
        entry["topic"]: (entry["works"], entry["detail"]) for entry in json.loads(result.stdout)
    }


def test_what_works():
    found = findings()
    assert found["IPC on cuda:0"] == (True, "CUDA IPC, same GPU")
    assert found["cpu"][0] and found["cuda:0"][0]
    assert found["NVDEC on cuda:0"][0] and "h264 to " in found["NVDEC on cuda:0"][1]
    with open("/proc/cpuinfo") as cpuinfo:
        assert found["SIMD"][0] == (" avx2 " in cpuinfo.read())


@pytest.mark.standin
def test_wrong_kernels_are_found_though_they_passed_before(unchecked_kernels):
    assert not kernel_fault(Context(0))
    one_gpu = {"CUDA_VISIBLE_DEVICES": "0"}
    works, detail = findings(env=standin.environment(ignore_barrier=2) | one_gpu)["cuda:0"]
    assert not works and "fail their check" in detail and "would draw on the CPU" in detail


@pytest.mark.standin
def test_why_not():
    found = findings(env=standin.environment(no_ipc=1) | {"LD_LIBRARY_PATH": str(standin.FOLDER)})
    assert not found["NVDEC on cuda:0"][0]
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility,video" in found["NVDEC on cuda:0"][1]
    works, detail = found["IPC on cuda:1"]
    assert not works
    assert "cuIpcGetMemHandle failed" in detail
    result = run_gpuload("doctor", env=standin.environment() | {"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 0
    assert "no  CUDA" in result.stdout
    assert "NO_DEVICE" in result.stdout
