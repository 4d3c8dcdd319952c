"""A cut video serves its whole frames; a damaged one never serves a frame painted over."""

import numpy as np
import pytest
from support.loading import joined, load
from support.videos import COUNT, GOP, encode, packet_places, read, sequential

import gpuload
from gpuload._base.errors import BadData
from gpuload._decode.video.software import Video
from gpuload._io.blob import FileBlob

FAST_START = {"movflags": "faststart"}


def served(path):
    """The index, and each frame read alone: its samples, or None if it is refused."""
    with Video(FileBlob(str(path))) as video:
        index = video.index
    frames = []
    for number in range(len(index.frames)):
        try:
            frames += read(path, [number])
        except BadData:
            frames.append(None)
    return index, frames


@pytest.mark.parametrize(
    ("codec", "suffix", "muxer"),
    [
        *[(codec, "mp4", FAST_START) for codec in ("h264", "hevc", "mpeg4", "vp9")],
        ("h264", "mp4", {"movflags": "frag_keyframe+empty_moov"}),
        *[("h264", suffix, None) for suffix in ("mkv", "ts", "m2ts", "flv", "avi")],
        ("hevc", "ts", None),
        ("vp9", "webm", None),
        ("vp8", "ogv", {"page_duration": "100000"}),
        ("mpeg4", "avi", None),
        ("mjpeg", "avi", None),
        ("mpeg2", "mpg", None),
        ("mpeg2", "ts", None),
        ("wmv", "wmv", {"packet_size": "200"}),
        ("gif", "gif", None),
    ],
)
def test_a_cut_video_serves_its_whole_frames(tmp_path, codec, suffix, muxer):
    whole = encode(tmp_path / f"whole.{suffix}", codec, muxer=muxer)
    data, true = whole.read_bytes(), sequential(whole)
    places = [position for position, _ in packet_places(whole) if position]
    for share in (0.45, 0.6, 0.8):
        cut = tmp_path / f"{share}.{suffix}"
        cut.write_bytes(data[: places[0] + int((places[-1] - places[0]) * share) | 1])
        index, frames = served(cut)
        assert index.cut_short
        assert all(frame in true for frame in frames)
        assert frames[:-3] == true[: len(frames) - 3]
        assert len(frames) >= sum(frame in true for frame in sequential(cut)) - 1


@pytest.mark.parametrize(
    ("codec", "suffix"), [("h264", "mp4"), ("hevc", "mp4"), ("vp9", "webm"), ("mpeg4", "avi")]
)
def test_an_unfinished_download_of_full_size(tmp_path, codec, suffix):
    whole = encode(tmp_path / f"whole.{suffix}", codec, muxer=FAST_START)
    position, size = max(packet_places(whole)[GOP - 3 : 2 * GOP - 3], key=lambda place: place[1])
    index, frames = served(overwrite(whole, position + size // 2, whole.stat().st_size))
    assert index.cut_short
    assert frames == sequential(whole)[: len(frames)] and len(frames) >= GOP - 3


def test_an_mp4_cut_before_its_index_says_so(tmp_path):
    path = encode(tmp_path / "video.mp4", "h264")
    path.write_bytes(path.read_bytes()[:2000])
    with pytest.raises(BadData, match="cut before its index"):
        read(path, [0])


def overwrite(path, start, stop):
    data = bytearray(path.read_bytes())
    data[start:stop] = bytes(stop - start)
    damaged = path.with_name(f"{start}-{stop}{path.suffix}")
    damaged.write_bytes(data)
    return damaged


def assert_right_or_refused(damaged, true):
    _, frames = served(damaged)
    assert [n for n, frame in enumerate(frames) if frame is not None and frame not in true] == []
    numbers = [true.index(frame) for frame in frames if frame is not None]
    assert numbers == sorted(set(numbers))
    assert frames[: GOP - 3] == true[: GOP - 3]
    assert frames[-3:] == true[-3:]
    return frames


@pytest.mark.parametrize(
    ("codec", "suffix"),
    [
        *[("h264", suffix) for suffix in ("mp4", "mkv", "avi")],
        ("h264_open_gop", "mp4"),
        ("h264_no_b", "mp4"),
        ("hevc", "mp4"),
        ("hevc_open_gop", "mkv"),
        ("mpeg4", "avi"),
        ("mpeg4", "mp4"),
        ("mpeg2", "mkv"),
        ("av1", "mp4"),
        ("vp9", "mp4"),
        ("mjpeg", "avi"),
    ],
)
def test_zeroed_bytes_in_a_packet(tmp_path, codec, suffix):
    whole = encode(tmp_path / f"whole.{suffix}", codec)
    true, places = sequential(whole), packet_places(whole)
    key, reference = sorted(places[GOP - 3 : 2 * GOP - 3], key=lambda place: -place[1])[:2]
    for position, size in (key, reference):
        start = position + 4 * (suffix == "mkv")
        assert_right_or_refused(overwrite(whole, start, start + size), true)
        # To VP9 and AV1 zeros are valid data, until they reach the header of the next packet.
        beyond = 8 * (codec in ("vp9", "av1"))
        assert_right_or_refused(overwrite(whole, start + size // 2, start + size + beyond), true)


@pytest.mark.parametrize(
    ("codec", "suffix", "muxer"),
    [
        ("h264_no_b", "mkv", {"cluster_time_limit": "100"}),
        ("vp9", "webm", {"cluster_time_limit": "100"}),
        ("h264_no_b", "avi", None),
        ("mpeg4", "avi", None),
        ("h264_no_b", "ts", None),
        ("hevc_no_b", "ts", None),
        ("mpeg2", "ts", None),
    ],
)
def test_a_packet_that_the_container_loses(tmp_path, codec, suffix, muxer):
    whole = encode(tmp_path / f"whole.{suffix}", codec, muxer=muxer)
    position, _ = packet_places(whole)[GOP + 1]
    span = (position, position + 188) if suffix == "ts" else (position - 8, position + 2)
    assert None in assert_right_or_refused(overwrite(whole, *span), sequential(whole))


def test_the_loader_warns_of_a_cut_and_names_damage(tmp_path):
    whole = encode(tmp_path / "whole.mp4", "h264", muxer=FAST_START)
    position, size = packet_places(whole)[0]
    damaged = overwrite(whole, position + size - 200, position + size)
    cut = tmp_path / "cut.mp4"
    cut.write_bytes(whole.read_bytes()[: packet_places(whole)[2 * GOP][0] + 9])

    clips = gpuload.Clips([whole, cut], frames=[0, -1])
    with pytest.warns(gpuload.LoaderWarning, match=r"cut\.mp4 is cut short; its 24 whole"):
        batch = joined(load(clips, with_params=True))
    np.testing.assert_array_equal(batch["frames"], [[0, COUNT - 1], [0, 23]])
    with pytest.raises(gpuload.SampleError, match=rf"{damaged.name}.*damaged"):
        load(gpuload.Clips([damaged], frames=[5]))
