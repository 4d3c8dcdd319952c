"""Every kind of blob reads alike, and so decodes alike."""

import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import media
from support.videos import encode, samples, sequential

from gpuload._base.errors import BadData
from gpuload._decode.images import Images
from gpuload._decode.video.software import Video
from gpuload._decode.whole import whole_frames
from gpuload._io.blob import BytesBlob, FileBlob
from gpuload._plan.frame_plan import MediaInfo

DATA = bytes(range(200))


def kinds(path):
    """The bytes of a file: itself, in memory, and as a part of each."""
    data, outer = path.read_bytes(), path.with_suffix(".outer")
    outer.write_bytes(b"x" * 31 + data + b"y" * 17)
    wholes = FileBlob(str(outer)), BytesBlob(outer.read_bytes(), "outer")
    parts = [blob.part(1, blob.size, "").part(30, 30 + len(data), "part") for blob in wholes]
    return [FileBlob(str(path)), BytesBlob(data, "bytes"), *parts]


@pytest.fixture(scope="module")
def blobs(tmp_path_factory):
    (path := tmp_path_factory.mktemp("blobs") / "data").write_bytes(DATA)
    return kinds(path)


@given(st.integers(0, 260), st.integers(0, 260))
def test_a_read_is_a_slice(blobs, offset, count):
    for blob in blobs:
        assert blob.size == len(DATA) and bytes(blob.whole()) == DATA
        assert blob.read(offset, count) == DATA[offset : offset + count]
        with blob.open() as file:
            assert file.seek(0, os.SEEK_END) == len(DATA)
            file.seek(offset)
            assert file.read(count) == DATA[offset : offset + count]


@pytest.mark.parametrize(("codec", "suffix"), [("h264", "mp4"), ("mpeg4", "avi"), ("hevc", "ts")])
def test_a_video_decodes_from_any_blob(tmp_path, codec, suffix):
    path = encode(tmp_path / f"video.{suffix}", codec)
    numbers, expected = [1, 14, 39], sequential(path)
    for blob in kinds(path):
        with Video(blob) as video:
            assert list(map(samples, video.frames(numbers))) == [expected[n] for n in numbers]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_an_image_decodes_from_any_blob(tmp_path, suffix):
    Image.fromarray(media.panning(1)[0]).save(path := tmp_path / f"image.{suffix}")
    expected = np.asarray(Image.open(path), float)
    for blob in kinds(path):
        images = Images(MediaInfo.of(1), lambda numbers, blob=blob: [blob])
        assert np.abs(whole_frames(images, np.array(0), 3) - expected).mean() < 1.5


def test_few_files_stay_open_and_none_outlives_its_blob(tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    before = len(os.listdir("/proc/self/fd"))
    blobs = [FileBlob(str(tmp_path / "data")) for _ in range(200)]
    assert {blob.read(7, 1) for blob in blobs * 2} == {b"\7"}
    assert len(os.listdir("/proc/self/fd")) <= before + 64
    blobs.clear()
    assert len(os.listdir("/proc/self/fd")) <= before


def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadData, match="not a regular file"):
        FileBlob(str(tmp_path / "pipe")).read(0, 1)
