import pytest
from support import media
from support.web import serving


@pytest.fixture(scope="package")
def videos(tmp_path_factory):
    root = tmp_path_factory.mktemp("remote") / "videos"
    names = [f"{label}/clip {number} é.mp4" for label in ("run", "walk") for number in range(4)]
    return root, [
        media.write_video(root / name, media.panning(12, seed=seed), g=4)
        for seed, name in enumerate(names)
    ]


@pytest.fixture
def web(tmp_path_factory):
    """It serves every test's files."""
    with serving(tmp_path_factory.getbasetemp()) as server:
        yield server
