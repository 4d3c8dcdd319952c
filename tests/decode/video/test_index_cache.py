"""A remembered index saves time and changes nothing else."""

import os

import numpy as np
import pytest
from support.media import panning
from support.videos import encode, read, samples, sequential

from gpuload._base.errors import BadData, LoaderWarning
from gpuload._base.recent import Recent
from gpuload._decode.video import index_store
from gpuload._decode.video.index import VideoIndex
from gpuload._decode.video.software import Video
from gpuload._io.blob import FileBlob

NUMBERS = [3, 11, 12, 29]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The cache folder, which is the only memory of an index."""
    monkeypatch.setenv("GPULOAD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(Recent, "get", lambda *_: None)
    return tmp_path / "cache"


@pytest.fixture
def made(monkeypatch):
    """Grows by one with each index that is made."""
    calls, make = [], index_store._make_index
    monkeypatch.setattr(index_store, "_make_index", lambda *args: calls.append(1) or make(*args))
    return calls


def assert_right(path):
    expected = sequential(path)
    assert read(path, NUMBERS) == [expected[number] for number in NUMBERS]


def entries(cache):
    return [path for path in cache.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("codec", "suffix", "large", "costly"),
    [("mpeg4", "avi", False, True), ("h264", "mp4", True, True), ("h264", "mp4", False, False)],
)
def test_only_a_costly_index_is_stored(
    tmp_path, monkeypatch, cache, made, codec, suffix, large, costly
):
    if large:
        monkeypatch.setattr(index_store, "SMALL_FILE_BYTES", 0)
    data = tmp_path / "data"
    data.mkdir()
    path = encode(data / f"video.{suffix}", codec)
    path.chmod(0o444)
    data.chmod(0o555)
    for _ in range(2):
        assert_right(path)
    assert (len(made), len(entries(cache))) == ((1, 1) if costly else (2, 0))
    assert list(data.iterdir()) == [path]


@pytest.mark.parametrize("same", ["size", "time"])
def test_a_changed_file_is_indexed_again(tmp_path, cache, made, same):
    path = encode(tmp_path / "video.y4m", "raw")
    before = path.stat()
    assert_right(path)
    encode(path, "raw", panning(40 if same == "size" else 30, 96, 64, seed=1))
    os.utime(path, ns=(0, before.st_mtime_ns + (same == "size")))
    assert_right(path)
    assert len(made) == 2


def test_a_damaged_entry_is_replaced(tmp_path, cache, made):
    path = encode(tmp_path / "video.avi", "mpeg4")
    assert_right(path)
    (entry,) = entries(cache)
    entry.write_bytes(entry.read_bytes()[:-30] + bytes(30))
    for _ in range(2):
        assert_right(path)
    assert len(made) == 2


def test_a_cache_that_cannot_be_written_is_named_and_memory_stands_in(tmp_path, monkeypatch, made):
    paths = [encode(tmp_path / f"{name}.avi", "mpeg4") for name in "ab"]
    monkeypatch.setenv("GPULOAD_CACHE_DIR", str(paths[0] / "cache"))
    monkeypatch.setattr(index_store, "_recent", Recent(1))
    with pytest.warns(LoaderWarning, match=r"a\.avi/cache cannot be written.*GPULOAD_CACHE_DIR"):
        for path in paths * 2:
            assert_right(path)
    assert len(made) == 2


@pytest.mark.parametrize(("codec", "suffix"), [("h264", "mp4"), ("vp9", "webm"), ("hevc", "ts")])
def test_a_video_inside_another_file_with_its_index(tmp_path, codec, suffix):
    path, outer = encode(tmp_path / f"video.{suffix}", codec), tmp_path / "outer"
    outer.write_bytes(b"x" * 101 + path.read_bytes() + b"y" * 77)
    location = FileBlob(str(outer), 101, 101 + path.stat().st_size)
    with Video(location) as video:
        stored = video.index.tobytes()
    with Video(location, VideoIndex.frombytes(stored)) as video:
        assert list(map(samples, video.frames(NUMBERS))) == read(path, NUMBERS)
        assert not video.index.cut_short
    for damaged in (stored[:-1], stored[:5], b"\x09" + stored[1:], stored[:-25] + b"\x7f" * 25):
        with pytest.raises(BadData, match="frame index is damaged"):
            VideoIndex.frombytes(damaged)


def test_checksums_from_another_decoder_only_cost_time(tmp_path):
    path = encode(tmp_path / "video.avi", "mpeg4")
    with Video(FileBlob(str(path))) as video:
        index = VideoIndex.frombytes(bytearray(video.index.tobytes()))
    index.frames["checksum"] ^= np.uint32(1)
    with Video(FileBlob(str(path)), index) as video:
        assert list(map(samples, video.frames(NUMBERS))) == read(path, NUMBERS)
