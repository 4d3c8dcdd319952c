"""What only a real GPU can run: torch, CuPy and JAX, side streams and CUDA graph capture."""

import numpy as np
import pytest
import torch
from support.loading import joined, load, make_loader
from support.processes import script
from support.sources import Numbers

import gpuload
from gpuload import transforms as T

pytestmark = pytest.mark.gpu

BUSY_CYCLES = 40_000_000  # some 20 ms, in which the loader could refill a slot many times


def on_gpu(framework, **options):
    return make_loader(Numbers(40, size=1 << 16), device="cuda", framework=framework, **options)


def assert_all_whole(copies):
    assert [(int(copy.min()), int(copy.max())) for copy in copies] == [(i, i) for i in range(40)]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16", "uint8"])
def test_torch_gets_the_cpus_pixels(dataset, dtype):
    clips = gpuload.Clips(dataset, modalities=("rgb", "flow"))
    options = {"transforms": [T.RandomResizedCrop(224)], "batch_size": 10, "framework": "torch"}
    with (
        make_loader(clips, device=torch.device("cuda"), dtype=dtype, **options) as gpu,
        make_loader(clips, dtype=dtype, **options) as cpu,
    ):
        (batch,), (expected,) = gpu, cpu
        assert gpu.stats()["transfer"] == "CUDA IPC, same GPU"
    for name, tensor in batch.items():
        assert tensor.is_cuda
        tolerance = 1 if tensor.dtype == torch.uint8 else 2**-7 if tensor.is_floating_point() else 0
        torch.testing.assert_close(tensor.cpu(), expected[name], atol=tolerance, rtol=0)


@pytest.mark.parametrize("framework", [None, "jax"])
def test_cupy_by_default_and_jax(dataset, framework):
    clips = gpuload.Clips(dataset)
    with make_loader(clips, device="cuda", framework=framework, batch_size=4) as loader:
        batches = list(loader)
    for batch in batches:
        assert all(array.__dlpack_device__() == (2, 0) for array in batch.values())
    to_host = np.asarray if framework else lambda array: array.get()
    batch = joined([{name: to_host(array) for name, array in b.items()} for b in batches])
    np.testing.assert_allclose(batch["rgb"], joined(load(clips))["rgb"], atol=1e-3)


@pytest.mark.parametrize("copy", [False, True])
@pytest.mark.parametrize("side", [False, True])
def test_torch_work_on_the_current_stream_holds_the_slot(side, copy):
    copies = []
    stream = torch.cuda.Stream() if side else torch.cuda.current_stream()
    with on_gpu("torch", copy=copy) as loader, torch.cuda.stream(stream):
        for batch in loader:
            torch.cuda._sleep(BUSY_CYCLES)
            copies.append(batch["data"].clone())
    torch.cuda.synchronize()
    assert_all_whole(copies)


def test_torch_work_on_a_recorded_stream_holds_the_slot():
    copies, side = [], torch.cuda.Stream()
    with on_gpu("torch") as loader:
        for batch in loader:
            gpuload.record_stream(batch["data"][0, 5:], side)
            with torch.cuda.stream(side):
                torch.cuda._sleep(BUSY_CYCLES)
                copies.append(batch["data"].clone())
    torch.cuda.synchronize()
    assert_all_whole(copies)


def test_cupy_work_on_a_side_stream_holds_the_slot():
    import cupy

    source = """extern "C" __global__ void spin(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }"""
    spin, copies = cupy.RawKernel(source, "spin"), []
    with on_gpu("cupy") as loader, cupy.cuda.Stream(non_blocking=True) as stream:
        for batch in loader:
            spin((1,), (1,), (np.int64(BUSY_CYCLES),))
            copies.append(batch["data"].copy())
        stream.synchronize()
    assert_all_whole(copies)


def test_graph_capture_while_slots_are_being_released():
    static = torch.zeros(1, 1 << 16, dtype=torch.int32, device="cuda")
    copies, graph = [], None
    with on_gpu("torch") as loader:
        for step, batch in enumerate(loader):
            torch.cuda._sleep(BUSY_CYCLES)
            static.copy_(batch["data"])
            if step % 10 == 0:
                graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(graph):
                    batch.clear()
                    doubled = static * 2
            graph.replay()
            copies.append(doubled // 2)
    assert_all_whole(copies)


def test_shared_buffer_from_torch_to_cupy():
    code = """
        import gpuload, torch
        writer = gpuload.SharedBuffer.attach(sys.argv[1])
        with writer, torch.cuda.stream(torch.cuda.Stream()):
            tensor = torch.zeros(1 << 16, device="cuda")
            for number in range(40):
                torch.cuda._sleep(4_000_000)
                writer.put(tensor.fill_(number))
    """
    with gpuload.SharedBuffer(1 << 16, device="cuda") as buffer, script(code, buffer.address):
        assert_all_whole([array.copy() for array in buffer])
