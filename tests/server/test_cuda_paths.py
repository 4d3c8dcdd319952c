"""Every way from the loader to a trainer's GPU, and what is said when there is none."""

import os
import sys

import numpy as np
import pytest
import standin
from support.loading import load, make_loader, on_host, run_python
from support.sources import Numbers, is_whole

import gpuload
from gpuload import transforms as T

pytestmark = pytest.mark.standin


def transfer_of(dataset, **options):
    """Checks an epoch against the CPU's, and gives the statistics."""
    clips = gpuload.Clips(dataset, modalities=("rgb", "flow"), frames=[0, 3])
    common = {"transforms": [T.RandomResizedCrop(16)], "batch_size": 4}
    with make_loader(clips, **common, **{"device": "cuda", **options}) as loader:
        for batch, expected in zip(loader, load(clips, **common), strict=True):
            assert batch["rgb"].__dlpack_device__() == (2, int(loader.device[-1]))
            for name in ("rgb", "flow"):
                np.testing.assert_allclose(on_host(batch)[name], expected[name], atol=1e-3)
        return loader.stats()


def test_on_the_same_gpu(dataset):
    stats = transfer_of(dataset, device="cuda:1")
    assert stats["transfer"] == "CUDA IPC, same GPU"
    # Cropped uint8 planes go up, not whole frames: 2 RGB and 16 flow pictures a clip.
    assert 0 < stats["uploaded_bytes"] < 10 * (2 * 1.5 + 16) * 64 * 48


def test_from_another_gpu(dataset, switches):
    assert transfer_of(dataset, loader_device="cuda:1")["transfer"] == "CUDA IPC, peer access"
    switches(no_peer=1)
    assert transfer_of(dataset, loader_device="cuda:1")["transfer"] == "CUDA IPC, through the host"


def test_gpus_are_named_by_uuid(dataset, switches, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1,0")  # for the loader process alone
    assert transfer_of(dataset)["transfer"] == "CUDA IPC, same GPU"


@pytest.mark.parametrize(
    "fault, options",
    [
        ({"no_ipc": "open"}, {}),
        ({"no_ipc": "open"}, {"loader_device": "cuda:1"}),
        ({"exclusive_of": os.getpid()}, {}),
    ],
    ids=["no open", "no open from another GPU", "exclusive"],
)
def test_pinned_memory_where_the_loader_cannot_open_a_handle(dataset, switches, fault, options):
    switches(**fault)
    with pytest.warns(gpuload.LoaderWarning, match="CUDA IPC is not available .*CUDA_ERROR"):
        assert transfer_of(dataset, **options)["transfer"] == "pinned memory"


def test_pinned_memory_where_the_trainer_cannot_export():
    code = """
        import gc, pytest, standin
        from support.loading import load
        from support.sources import Numbers, is_whole

        with pytest.warns(UserWarning, match="cuIpcGetMemHandle"):
            assert all(map(is_whole, load(Numbers(), device="cuda")))
        gc.collect()
        assert not any(standin.live().values()), standin.live()
    """
    run_python(code, env=standin.environment(no_ipc=1, delay_upload_ms=20))


def test_a_request_for_cuda_never_falls_back():
    with pytest.raises(gpuload.LoaderError, match="there is no cuda:2: 2 GPUs are visible"):
        load(Numbers(), device="cuda:2")
    code = """
        import pytest, warnings, gpuload
        warnings.simplefilter("error")
        with pytest.raises(gpuload.LoaderError, match="CUDA was asked for, but"):
            gpuload.Loader([{"x": 1}], device="cuda", framework="dlpack").device
        assert gpuload.Loader([{"x": 1}]).device == "cpu"
    """
    run_python(code, env=standin.environment() | {"CUDA_VISIBLE_DEVICES": ""})


def test_auto_takes_a_usable_gpu_and_warns_about_an_unusable_one(monkeypatch):
    assert gpuload.Loader(Numbers(), framework="dlpack").device == "cuda:0"
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.warns(gpuload.LoaderWarning, match="a GPU is present.*cupy cannot be imported"):
        assert gpuload.Loader(Numbers()).device == "cpu"


def test_a_sticky_error_restarts_the_loader(dataset, switches):
    clips = gpuload.Clips(dataset, frames=[0])
    expected = load(clips, device="cuda")
    switches(fail_launch=8)
    with pytest.warns(gpuload.LoaderWarning, match="ILLEGAL_ADDRESS.*restarted"):
        np.testing.assert_equal(load(clips, device="cuda"), expected)
    switches(fail_launch=1)
    with pytest.warns(gpuload.LoaderWarning), pytest.raises(gpuload.LoaderError, match="in a row"):
        load(clips, device="cuda")


def test_out_of_memory_says_what_to_lower(dataset, switches):
    switches(memory_mb=8)
    with pytest.raises(gpuload.LoaderError, match=r"out of memory in the loader.*lower batch_size"):
        load(Numbers(size=4 << 20), device="cuda")
    with pytest.raises(gpuload.LoaderError, match="lower device_cache"):
        load(gpuload.Clips(dataset), device="cuda", device_cache="1GB")
    code = """
        import pytest, gpuload
        from support.loading import load
        from support.sources import Numbers

        with pytest.raises(gpuload.LoaderError, match="memory for a batch.*lower batch_size"):
            load(Numbers(size=1 << 18), device="cuda", prefetch=20)
    """
    run_python(code, env=standin.environment(memory_mb=24))


def test_slow_streams_everywhere(switches):
    switches(delay_ms=3)
    with make_loader(Numbers(24), device="cuda", loader_device="cuda:1", batch_size=2) as loader:
        for epoch in (0, 5, 2):
            loader.set_epoch(epoch)
            assert all(is_whole(on_host(batch)) for batch, _ in zip(loader, range(5), strict=False))
