"""Whatever goes wrong in the engines, no byte changes."""

import os
import signal

import pytest
import standin
from support.loading import assert_same, load, make_loader, on_host
from support.media import panning
from support.videos import encode

import gpuload
from gpuload import transforms as T

pytestmark = pytest.mark.standin

OPTIONS = {"transforms": [T.RandomResizedCrop(16)], "batch_size": 2, "device": "cuda"}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    path = encode(tmp_path_factory.mktemp("videos") / "a.mp4", "h264", panning(24, 64, 48))
    return gpuload.Clips([path] * 16, frames=gpuload.Segments(2))


@pytest.fixture(scope="module")
def expected(clips):
    return load(clips, decoder="cpu", shuffle=True, **OPTIONS)


def run(clips, **options):
    with make_loader(clips, **{"decoder": "gpu", "shuffle": True, **OPTIONS, **options}) as loader:
        return [on_host(batch) for batch in loader], loader.stats()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("wrong", "its pixels differ"), ("full", "cuvidCreateDecoder gave error 2")],
)
def test_a_kind_that_fails_goes_to_software(clips, expected, switches, fault, cause):
    switches(video_fault=fault)
    with pytest.warns(gpuload.LoaderWarning, match=f"a.mp4 .{cause}.*h264 video of 64x48") as seen:
        batches, stats = run(clips)
    assert_same(batches, expected)
    assert (len(seen), stats["gpu_decoded"], stats["restarts"]) == (1, 0, 0)


@pytest.mark.parametrize("fault", ["conceal", "refuse", "stale"])
def test_a_clip_with_errors_goes_to_software(clips, expected, switches, fault):
    switches(video_fault=f"{fault}@60")
    batches, stats = run(clips)
    assert_same(batches, expected)
    assert 0 < stats["gpu_decoded"] < len(clips)
    assert stats["skipped"] == stats["restarts"] == 0


def test_a_trusted_kind_is_still_compared_now_and_then(clips, switches):
    switches(video_fault="wrong@60")
    many = gpuload.Clips(list(clips.paths) * 6, frames=[0])
    with pytest.warns(gpuload.LoaderWarning, match="differ.*earlier clips that were not compared"):
        _, stats = run(many, batch_size=8)
    assert 60 <= stats["gpu_decoded"] < len(many)


@pytest.mark.parametrize(("fault", "cause"), [("crash", "SIGSEGV"), ("hang", "did not finish")])
def test_the_loader_restarts_without_the_engines(clips, expected, switches, fault, cause):
    switches(video_fault=f"{fault}@40")
    with pytest.warns(gpuload.LoaderWarning, match=f"{cause}.*restarted without NVDEC"):
        batches, stats = run(clips, timeout=2)
    assert_same(batches, expected)
    assert stats["restarts"] == 1


def test_a_loader_that_was_killed_keeps_the_engines(clips, expected):
    with make_loader(clips, decoder="gpu", shuffle=True, **OPTIONS) as loader:
        batches = iter(loader)
        seen = [on_host(next(batches))]
        os.kill(loader.pid, signal.SIGKILL)
        with pytest.warns(gpuload.LoaderWarning, match="and was restarted$"):
            seen += map(on_host, batches)
        assert loader.stats()["gpu_decoded"] == len(clips)
    assert_same(seen, expected)


def test_without_the_library_only_gpu_is_an_error(clips, expected, variables):
    variables(LD_LIBRARY_PATH=standin.FOLDER)
    with pytest.raises(gpuload.LoaderError, match=r"libnvcuvid.*NVIDIA_DRIVER_CAPABILITIES"):
        run(clips)
    assert_same(run(clips, decoder="auto", loader_device="cuda:1")[0], expected)


def test_arguments(clips):
    with pytest.raises(ValueError, match="decoder must be"):
        gpuload.Loader(clips, decoder="nvdec")
    with pytest.raises(ValueError, match="decoder='gpu' needs batches on a GPU"):
        gpuload.Loader(clips, decoder="gpu", device="cpu")
