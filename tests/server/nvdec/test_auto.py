"""The engines do no harm where nobody has asked for them."""

import pytest
from support import TWO_PASS_VP9
from support.loading import assert_same, load, make_loader, on_host, wait_until
from support.media import panning
from support.sabotage import engines_until, note_allocations
from support.sources import OnArrival
from support.videos import encode

import gpuload
from gpuload import transforms as T

pytestmark = pytest.mark.standin

OPTIONS = {"transforms": [T.Resize(8)], "batch_size": 2, "device": "cuda", "shuffle": True}


@pytest.fixture
def clips(tmp_path):
    path = encode(tmp_path / "a.mp4", "h264", panning(4, 320, 240))
    clips = gpuload.Clips([path] * 16, frames=gpuload.Dense(2))
    clips.switch = OnArrival(engines_until, str(tmp_path / "off"))
    return clips


@pytest.fixture
def emptied(monkeypatch):
    calls = []
    monkeypatch.setattr("torch.cuda.empty_cache", lambda: calls.append(True))
    return calls


def test_they_leave_headroom_and_the_trainers_cache(clips, switches, emptied):
    """Their decoders would fit, but not with a tenth of the card to spare."""
    expected = load(clips, decoder="cpu", **OPTIONS)
    switches(memory_mb=24, video_engines=8)
    with pytest.warns(gpuload.LoaderWarning, match="NVDEC is not used.*too little free memory"):
        assert_same(load(clips, **OPTIONS), expected)
    assert not emptied


def test_they_give_their_memory_back_when_they_are_dropped(clips, switches, tmp_path):
    switches(video_log=(log := tmp_path / "log"))
    clips.notes = OnArrival(note_allocations, str(notes := tmp_path / "notes"))
    allocations = []
    with make_loader(clips, **OPTIONS) as loader:
        for _ in range(3):
            list(map(len, loader))
            allocations.append(int(notes.read_text().split()[-1]))
            (tmp_path / "off").touch()
        assert loader.stats()["gpu_decoded"]
        wait_until(lambda: log.read_text().count("destroy") == log.read_text().count("create") > 0)
    assert allocations[0] > 3 >= allocations[-1]  # two input buffers, and the pixels


def test_vp9_stays_in_software(tmp_path):
    path = encode(tmp_path / "a.webm", "vp9", panning(4, 176, 152))
    clips = gpuload.Clips([path] * 8, frames=[0, 2])
    with make_loader(clips, loader_device="cuda:1", **OPTIONS) as loader:
        assert len(list(map(len, loader))) == 4 and not loader.stats()["gpu_decoded"]


def test_when_asked_they_take_vp9_with_its_superframes(tmp_path, switches):
    switches(video_log=tmp_path / "log")
    clips = gpuload.Clips([TWO_PASS_VP9] * 4, frames=gpuload.Segments(4))
    with make_loader(clips, decoder="gpu", **OPTIONS) as loader:
        assert_same(list(map(on_host, loader)), load(clips, decoder="cpu", **OPTIONS))
        assert loader.stats()["gpu_decoded"] == 4
    assert "superframe" in (tmp_path / "log").read_text()
