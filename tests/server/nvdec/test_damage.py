"""Flipped bytes, which no check before decoding can see, on the engines and in FFmpeg.

The stand-in decodes through FFmpeg, so there this only shows that the count is made.
"""

import itertools
from collections import Counter

import av
import numpy as np
import pytest
from support.loading import joined, make_loader, on_host
from support.media import panning
from support.videos import GOP, encode

import gpuload

pytestmark = pytest.mark.filterwarnings("ignore::gpuload.LoaderWarning")


def damaged_copies(path, count):
    """Each has one byte of one picture's payload flipped."""
    with av.open(str(path)) as container:
        packets = [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]
    rng = np.random.default_rng(0)
    for number, (start, size) in zip(range(count), itertools.cycle(packets[1:])):
        data = bytearray(path.read_bytes())
        data[start + rng.integers(size // 4, size)] ^= 0x55
        (copy := path.with_stem(f"damaged{number}")).write_bytes(data)
        yield copy


def outcomes(paths, decoder):
    """The whole clip comes first and often, so that the others meet engines that are trusted."""
    clips = gpuload.Clips(paths, frames=gpuload.Dense(GOP))
    options = {"device": "cuda", "dtype": "uint8", "on_error": "skip", "max_skipped": 1}
    order = [0] * 8 + list(range(1, len(paths)))
    with make_loader(clips, decoder=decoder, order=lambda _: order, **options) as loader:
        rows = joined([on_host(batch) for batch in loader])
        assert bool(loader.stats()["gpu_decoded"]) == (decoder == "gpu")
    return zip(rows["valid"][8:], rows["rgb"][8:], strict=True)


@pytest.mark.parametrize(
    ("codec", "count"),
    [("h264", 3), *(pytest.param(codec, 40, marks=pytest.mark.gpu) for codec in ("h264", "hevc"))],
)
def test_the_engines_and_ffmpeg_agree_on_flipped_bytes(tmp_path, record_property, codec, count):
    whole = encode(tmp_path / "whole.mp4", codec, panning(GOP, 176, 152))
    paths, found = [whole, *damaged_copies(whole, count)], Counter()
    for (served, pixels), (expected, expected_pixels) in zip(
        outcomes(paths, "gpu"), outcomes(paths, "cpu"), strict=True
    ):
        if served != expected:
            found["only the engines serve it" if served else "only FFmpeg serves it"] += 1
        elif served and not np.array_equal(pixels, expected_pixels):
            found["the pixels differ"] += 1
        else:
            found["both serve it" if served else "both refuse it"] += 1
    record_property("flipped bytes", dict(found))
    assert found["both serve it"] + found["both refuse it"] == count, found
