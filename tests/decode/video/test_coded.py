"""What is given over to a GPU's engines, and what is kept from them."""

import av
import numpy as np
import pytest
from support.media import panning
from support.videos import encode, packet_like, samples, sequential, x264, x265

from gpuload._decode.video.coded import CODECS
from gpuload._decode.video.software import Video
from gpuload._io.blob import FileBlob


def coded(path, numbers):
    with Video(FileBlob(str(path))) as video:
        found = video.coded(numbers, CODECS)
        return found and found.clip


@pytest.mark.parametrize("codec", ["h264", "h264_slices", "hevc_open_gop", "hevc_layers", "vp9"])
def test_the_packets_alone_decode_to_each_frame(tmp_path, codec):
    path = encode(tmp_path / "a.mkv", codec)
    for number, expected in enumerate(sequential(path)):
        clip, at, frames = coded(path, [number]), 0, []
        table = np.frombuffer(clip.packets, "i4").reshape(-1, 3).tolist()
        decoder = av.CodecContext.create(codec.partition("_")[0], "r")
        decoder.thread_count = 1
        for size, _, _ in table:
            frames += decoder.decode(av.Packet(clip.data[at : at + size]))
            at += size
        frames += decoder.decode(None)
        (rank,) = [rank for _, rank, slot in table if slot == 0]
        assert len(frames) == len(table) < 14
        assert samples(frames[rank]) == expected


@pytest.mark.parametrize(("message", "is_taken"), [(5, True), (19, False), (47, False)])
def test_messages_that_only_ffmpeg_acts_on(tmp_path, message, is_taken):
    """Film grain and a rotation, each behind another message of the same unit."""
    unit = bytes([6, 5, 255, 1, *[7] * 256, message, 16, *[0x80] * 17])

    def edit(packets):
        packets[1] = packet_like(packets[1], b"\0\0\0\1" + unit + bytes(packets[1]))
        return packets

    assert bool(coded(encode(tmp_path / "a.mp4", "h264", edit=edit), [0, 5])) == is_taken


def test_an_open_gop_of_h264_is_entered_by_software(tmp_path):
    path = encode(tmp_path / "a.mp4", "h264_open_gop")
    assert coded(path, [3]) and not coded(path, [15])


@pytest.mark.parametrize("layers", ["", ":temporal-layers=3"])
@pytest.mark.parametrize("side", [16, 32, 64])
def test_hevc_with_blocks_of_16_pixels_stays_in_software(tmp_path, side, layers):
    """FFmpeg before 9 decodes it a little wrongly, and the bytes must not depend on the decoder."""
    path = encode(tmp_path / "a.mp4", x265(f"ctu={side}{layers}"), panning(6, 128, 128))
    assert bool(coded(path, [0, 3])) == (side > 16)


def test_a_kind_is_its_headers(tmp_path):
    paths = [
        encode(tmp_path / f"{seed}.mp4", codec, panning(4, 96, 64, seed))
        for seed, codec in enumerate([x264(), x264(), x264("cabac=0")])
    ]
    first, same, other = (coded(path, [0]).kind for path in paths)
    assert first == same != other
