"""Whatever stream reads a batch finds it complete, and unchanged for as long as it reads."""

import ctypes
import functools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import standin
import torch
from standin.calls import call, error, new_stream, use_device
from support.late_reads import read_late
from support.loading import make_loader, run_python
from support.sources import Numbers

import gpuload
from gpuload._client.frameworks.torch import extend_record_stream

IN_ORDER = list(range(12))


@pytest.mark.standin
@pytest.mark.parametrize("version", [13000, 12040])
def test_a_dlpack_stream_may_be_destroyed_with_its_read_still_queued(version):
    code = """
        from support.late_reads import read_late
        print(read_late(lambda view, stream: view.__dlpack__(stream=int(stream)), destroy=True))
    """
    environment = standin.environment(stale_streams_crash=1, version=version)
    assert run_python(code, env=environment) == f"{IN_ORDER}\n"


@pytest.mark.standin
def test_a_named_stream_may_be_destroyed_after_the_drop_though_the_release_is_postponed():
    code = """
        import gpuload
        from standin.calls import call, new_stream, use_device
        from support.loading import make_loader
        from support.sources import Numbers

        use_device()
        with make_loader(Numbers(), device="cuda", max_slots=2) as loader:
            for batch in loader:
                batch["data"].__dlpack__(stream=int(new_stream()))
                gpuload.record_stream(batch["data"], named := int(new_stream()))
                batch.clear()
                call("cuStreamDestroy", named)
            print(loader.stats()["batches"])
    """
    assert run_python(code, env=standin.environment(stale_streams_crash=1)) == "12\n"


@pytest.mark.standin
def test_a_failed_event_record_frees_no_slot():
    assert read_late(gpuload.record_stream, destroy=True) == IN_ORDER


@pytest.mark.standin
@pytest.mark.parametrize(
    "tell",
    [gpuload.record_stream, lambda view, stream: view.__dlpack__(stream=int(stream))],
    ids=["record_stream", "dlpack"],
)
def test_a_stream_of_another_gpu(tell):
    assert read_late(tell, gpu=1) == IN_ORDER


@pytest.mark.standin
def test_the_default_stream_of_another_gpu():
    as_torch_gives_it = SimpleNamespace(cuda_stream=0, device_index=1)
    seen = read_late(lambda v, _: gpuload.record_stream(v, as_torch_gives_it), gpu=1, default=True)
    assert seen == IN_ORDER


@pytest.mark.standin
@pytest.mark.parametrize("version", [13000, 12040])
def test_a_stream_that_nobody_names_reads_its_own_batch(version):
    code = """
        from support.late_reads import read_late
        print(read_late(lambda view, stream: None))
    """
    assert run_python(code, env=standin.environment(version=version)) == f"{IN_ORDER}\n"


@pytest.mark.standin
@pytest.mark.parametrize("version", [13000, 12040])
def test_next_does_not_wait_for_the_step_that_was_queued_before_it(version):
    """That step cannot end before `next` returns, and here no stall makes the ring grow."""
    code = """
        from standin.calls import call, new_stream, stalled, use_device
        from support.loading import make_loader
        from support.sources import Numbers
        from gpuload._channel import reader

        reader._STALLED_S = 1000
        use_device()
        with make_loader(Numbers(), device="cuda", prefetch=1) as loader:
            batches = iter(loader)
            batch = next(batches)
            for _ in range(6):
                with stalled(new_stream()):
                    batch = next(batches)
                call("cuCtxSynchronize")
        print(batch["index"])
    """
    assert run_python(code, env=standin.environment(version=version)) == "[6]\n"


@pytest.mark.standin
def test_torchs_record_stream_holds_the_slot_for_another_gpu_through_any_view():
    """This torch has no CUDA, so a host tensor stands at the slot's address. Nothing reads it."""

    def tell(view, stream):
        memory = (ctypes.c_int32 * 64).from_address(view._address)
        tensor = torch.frombuffer(memory, dtype=torch.int32)
        tensor[5:].view(1, -1).record_stream(SimpleNamespace(cuda_stream=int(stream)))

    extend_record_stream(torch)
    assert read_late(tell, gpu=1) == IN_ORDER
    assert read_late(lambda view, stream: None, gpu=1) != IN_ORDER


def test_other_tensors_keep_torchs_own_record_stream():
    extend_record_stream(torch)
    for tensor in (torch.ones(3), torch.ones(3).to_sparse(), torch.ones(3, device="meta")):
        with pytest.raises(NotImplementedError, match="aten::record_stream"):
            tensor.record_stream(torch.Stream(device="cpu"))


@pytest.mark.standin
def test_dropping_a_dlpack_import_during_a_capture_leaves_the_capture_valid():
    from cuda.bindings.driver import CUstreamCaptureMode

    use_device()
    stream = new_stream()
    with make_loader(Numbers(), device="cuda", max_slots=2) as loader:
        for batch in loader:
            batch["data"].__dlpack__(stream=int(stream))
            call("cuStreamBeginCapture", stream, CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
            batch.clear()
            call("cuStreamEndCapture", stream)
        assert loader.stats()["batches"] == 12


@pytest.mark.standin
@pytest.mark.parametrize("known_by", ["name", "blocking", "copy", None])
def test_asking_for_a_batch_during_a_capture(known_by):
    from cuda.bindings.driver import CUstreamCaptureMode

    use_device()
    stream = new_stream(blocking=known_by == "blocking")
    with make_loader(Numbers(), device="cuda", copy=known_by == "copy") as loader:
        batches = iter(loader)
        next(batches)
        held = next(batches)
        if known_by == "name":
            gpuload.record_stream(held["data"], int(stream))
        next(batches)
        call("cuStreamBeginCapture", stream, CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
        if known_by:
            held = next(batches)
            call("cuStreamEndCapture", stream)
        else:
            with pytest.raises(gpuload.LoaderError, match=r"capturing.*record_stream"):
                next(batches)
            assert error("cuStreamEndCapture", stream) == "STREAM_CAPTURE_INVALIDATED"
        assert [batch["index"].item() for batch in batches] == IN_ORDER[4 if known_by else 3 :]


@pytest.mark.standin
def test_a_dlpack_import_that_outlives_its_loader_is_freed():
    run_python("""
        import gc, standin
        from standin.calls import new_stream, use_device
        from support.loading import make_loader, wait_until
        from support.sources import Numbers

        use_device()
        with make_loader(Numbers(), device="cuda") as loader:
            capsules = [b["data"].__dlpack__(stream=int(new_stream())) for b in loader]
            del capsules[5:]
        del capsules
        gc.collect()
        wait_until(lambda: not standin.live()["allocations"])
    """)


@pytest.mark.standin
@pytest.mark.parametrize(
    ("framework", "copy"), [("pycuda", False), ("pycuda", True), ("dlpack", True)]
)
def test_a_batch_is_complete_on_any_stream_while_the_last_step_is_still_queued(framework, copy):
    """The trainer's stream never moves, so a `next()` that waited for it would not return."""
    code = f"""
        import numpy as np
        from standin.calls import call, new_stream, stalled, use_device
        from support.loading import make_loader
        from support.sources import Numbers

        use_device()
        side, held = new_stream(), []
        options = dict(device="cuda", framework={framework!r}, copy={copy}, batch_size=2)
        with make_loader(Numbers(4), **options) as loader, stalled(0):
            for batch in loader:
                held.append(batch)
                for name in ("data", "index", "valid"):
                    seen = array = batch[name]
                    if interface := getattr(array, "__cuda_array_interface__", None):
                        seen = np.empty(interface["shape"], interface["typestr"])
                        call("cuMemcpyDtoHAsync", seen, interface["data"][0], seen.nbytes, side)
                        call("cuStreamSynchronize", side)
                    print(*np.unique(seen.view(np.uint8) if name == "valid" else seen), end="; ")
    """
    environment = standin.environment(delay_upload_ms=60, delay_copy_ms=60)
    assert run_python(code, env=environment) == "0 1; 0 1; 1; 2 3; 2 3; 1; "


@pytest.mark.parametrize(
    ("device", "side"),
    [("cpu", 2048), pytest.param("cuda", 24576, marks=[pytest.mark.gpu, pytest.mark.alone])],
)
def test_with_jax_next_does_not_wait_for_the_queued_step(device, side):
    """The copies stand behind the step, and their slots must not be refilled before they run."""
    step = jax.jit(lambda a: functools.reduce(lambda b, _: jax.numpy.sin(b @ a), range(8), a))
    with make_loader(Numbers(size=1 << 16), device=device, framework="jax", max_slots=3) as loader:
        batches = iter(loader)
        arrays = [next(batches)["data"].block_until_ready() for _ in range(2)]
        weights = step(jax.numpy.ones((side, side), device=arrays[0].device))
        arrays.append(next(batches)["data"])
        assert not weights.is_ready()
        arrays += [batch["data"] for batch in batches]
    assert [np.unique(array).tolist() for array in arrays] == [[index] for index in IN_ORDER]


def test_jax_may_donate_a_batch_at_once():
    double = jax.jit(lambda array: 2 * array, donate_argnums=0)
    with make_loader(Numbers(size=1 << 16), framework="jax", max_slots=2) as loader:
        doubled = [double(batch["data"]) for batch in loader]
    assert [np.unique(array).tolist() for array in doubled] == [[2 * index] for index in IN_ORDER]
