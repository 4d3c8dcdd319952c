"""What only a real GPU can run: the kernels of torch, CuPy and JAX, and replaying CUDA graphs."""

import os

import numpy as np
import pytest
import torch
from support.loading import joined, load, make_loader, run_python
from support.processes import script
from support.streams import BUSY_CYCLES, COUNT, assert_all_whole, on_gpu

import gpuload
from gpuload import transforms as T

pytestmark = pytest.mark.gpu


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


def test_torchs_record_stream_with_its_asynchronous_allocator():
    code = """
        from client.test_torch_streams import assert_all_whole, read_late
        assert_all_whole(read_late("data", tell=lambda tensor, side: tensor.record_stream(side)))
    """
    run_python(code, env=os.environ | {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"})


def cupy_spin(cycles=BUSY_CYCLES):
    import cupy

    source = """extern "C" __global__ void spin(long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
    }"""
    cupy.RawKernel(source, "spin")((1,), (1,), (np.int64(cycles),))


@pytest.mark.parametrize(("field", "copy"), [("data", False), ("data", True), ("index", False)])
def test_cupy_work_on_a_side_stream_holds_the_memory(field, copy):
    import cupy

    copies = []
    with on_gpu("cupy", copy=copy) as loader, cupy.cuda.Stream(non_blocking=True) as stream:
        for batch in loader:
            cupy_spin()
            copies.append(batch[field].copy())
        stream.synchronize()
    assert_all_whole(copies)


def test_a_dlpack_stream_may_be_destroyed_with_its_read_still_queued():
    code = """
        import cupy
        from client.test_gpu import COUNT, assert_all_whole, cupy_spin, on_gpu

        copies = cupy.empty((COUNT, 1, 1 << 16), "int32")
        with on_gpu("dlpack") as loader:
            for number, batch in enumerate(loader):
                with cupy.cuda.Stream(non_blocking=True):
                    array = cupy.from_dlpack(batch["data"])
                    cupy_spin()
                    copies[number] = array
        cupy.cuda.Device().synchronize()
        assert_all_whole(copies)
    """
    run_python(code)


@pytest.mark.alone
def test_an_idle_cache_that_fills_the_card_is_given_back():
    block = torch.empty(
        torch.cuda.mem_get_info()[0] - (200 << 20), dtype=torch.uint8, device="cuda"
    )
    del block
    source = gpuload.Synthetic(64, frames=16, size=(224, 224))
    with make_loader(source, device="cuda", framework="torch", batch_size=16) as loader:
        assert sum(1 for _ in loader) == 4
        assert loader.stats()["transfer"] == "CUDA IPC, same GPU"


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
            for number in range(int(sys.argv[2])):
                torch.cuda._sleep(4_000_000)
                writer.put(tensor.fill_(number))
    """
    with (
        gpuload.SharedBuffer(1 << 16, device="cuda") as buffer,
        script(code, buffer.address, COUNT),
    ):
        assert_all_whole([array.copy() for array in buffer])
