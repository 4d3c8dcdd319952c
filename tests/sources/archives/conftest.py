import pytest
from support.media import panning, write_video


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """Two classes of two videos, in two containers, and an empty class between them."""
    root = tmp_path_factory.mktemp("videos")
    names = ["jump/a.mp4", "jump/b.avi", "walk/c.mp4", f"walk/é {'long' * 30}.mp4"]
    for seed, name in enumerate(names):
        write_video(root / name, panning(10, seed=seed), "mpeg4")
    (root / "run").mkdir()
    return root
