"""A list whose labels are now read otherwise still knows the fingerprint of its saved states."""

import pytest
from support.loading import make_loader

from gpuload import Clips, Targets

# Each list, the options that it now needs, and the fingerprint that commit 59c3bfe gave it.
LISTS = [
    ("path,mood\na.mp4,sad\nb.mp4,glad\n", {}, "aa87453ccbe7c750"),
    ("path,value\na.mp4,1\nb.mp4,0\n", {}, "96dd80afe4641285"),
    (
        "path,label\na.mp4,run;jump\nb.mp4,sit\n",
        {"columns": {"label": "label"}},
        "345ee8b6541f0f47",
    ),
    ("path,label\na.mp4,run\nb.mp4,sit\n", {}, "4aa69e0c72bd8dc2"),
    ("path,video_start,video_end,label\na.mp4,1.5,2,run\n", {}, "185956774ef91902"),
]
TARGETS = [
    ("id,label\na,1.0\nb,0.0\n", "a250a4cf45a057be"),
    ("id,label\na,run\nb,sit\n", "651092d22b48ac0d"),
]


@pytest.fixture
def write(tmp_path):
    for name in ("a.mp4", "b.mp4"):
        (tmp_path / name).touch()
    (tmp_path / "train.csv").write_text("path,label\na.mp4,climb\n")
    return lambda text: (file := tmp_path / "val.csv").write_text(text) and file


@pytest.mark.parametrize(("text", "options", "saved"), LISTS)
def test_clips(write, tmp_path, text, options, saved):
    clips = Clips(tmp_path, annotations=write(text), **options)
    assert saved != clips._fingerprint() and saved in clips._earlier_fingerprints()


@pytest.mark.parametrize(("text", "saved"), TARGETS)
def test_targets(write, text, saved):
    targets = Targets(write(text))
    loader = make_loader(targets)
    state = loader.state_dict()
    assert saved != state["source"]
    loader.load_state_dict(state | {"source": saved})
