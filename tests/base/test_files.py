"""What gpuload writes is no more public than it should be."""

import os

import pytest
from support.archives import write_members

import gpuload
from gpuload._base import files


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def test_the_cache_is_private_and_so_is_what_an_earlier_release_left(tmp_path, variables):
    (old := tmp_path / "cache/parquet-index-1").mkdir(parents=True)
    (foreign := tmp_path / "cache/another-program").mkdir()
    variables(GPULOAD_CACHE_DIR=old.parent)
    gpuload.Clips(write_members(tmp_path / "a.tar", [("a.mp4", b"v")]))
    ours = [path for path in old.parent.iterdir() if path != foreign]
    entries = [path for path in old.parent.glob("*/??/*") if path.is_file()]
    assert len(ours) > 1 and entries
    assert {path.stat().st_mode & 0o077 for path in ours + entries} == {0}
    assert {path.stat().st_mode & 0o777 for path in (foreign, old.parent)} == {0o777}


def test_a_private_file_stays_private_when_it_is_replaced(tmp_path):
    (tmp_path / "private").touch(0o600)
    for name, mode in (("private", 0o600), ("new", 0o666)):
        with files.replacing(tmp_path / name) as temporary:
            temporary.write_text("text")
        assert (tmp_path / name).stat().st_mode & 0o777 == mode
