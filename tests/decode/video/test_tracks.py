"""Of several video tracks, the one that a player shows is read."""

import av
import numpy as np
import pytest
from support.media import panning
from support.packs import pictures

import gpuload

FILM = 20, 64, False  # frames, side, and whether it is flagged as the default


def write_tracks(path, tracks):
    """Each track has other scenery, and lasts as long as the film. Gives their last frames."""
    with av.open(str(path), "w") as container:
        streams, lasts, packets = [], [], []
        for _, side, default in tracks:
            streams.append(
                container.add_stream("libx264", 25, {"qp": "5"}, width=side, height=side)
            )
            streams[-1].disposition = av.stream.Disposition(default)
        for seed, (stream, (count, side, _)) in enumerate(zip(streams, tracks, strict=True)):
            for number, pixels in enumerate(panning(count, side, side, seed)):
                frame = av.VideoFrame.from_ndarray(pixels)
                frame.pts = number * FILM[0] // count
                packets += stream.encode(frame)
            packets += stream.encode()
            lasts.append(pixels)
        container.mux(packets)
    return lasts


@pytest.mark.parametrize(
    ("suffix", "tracks", "shown"),
    [
        *[(suffix, [(1, 96, False), FILM], 1) for suffix in ("mkv", "mp4", "ts")],
        *[(suffix, [(1, 96, True), FILM], 1) for suffix in ("mkv", "mp4")],
        *[(suffix, [FILM, (20, 64, True)], 1) for suffix in ("mkv", "mp4")],
        ("mkv", [(3, 64, False), FILM], 1),
        ("mkv", [(20, 16, False), FILM], 1),
        ("mkv", [FILM, (20, 96, False)], 0),
    ],
)
def test_the_track(tmp_path, suffix, tracks, shown):
    lasts = write_tracks(path := tmp_path / f"talk.{suffix}", tracks)
    assert np.abs(pictures(gpuload.Clips(path, frames=[-1]), 0)[0] - lasts[shown]).mean() < 3
