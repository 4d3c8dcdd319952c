"""Of several video tracks, the one that a player shows is read."""

import av
import numpy as np
import pytest
from support.media import panning
from support.packs import pack, pictures

import gpuload
from gpuload._decode.video import demux

FILM = 20, 64, False  # frames, side, and whether it is flagged as the default


def write_tracks(path, tracks):
    """Each track has other scenery, and lasts as long as the film. Gives their last frames."""
    with av.open(str(path), "w") as container:
        streams, lasts, packets = [], [], []
        for _, side, default in tracks:
            streams.append(
                container.add_stream("libx264", 25, {"qp": "5"}, width=side, height=side)
            )
            streams[-1].disposition = int(default)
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


def test_a_pack_that_indexed_the_thumbnail_serves_the_film(tmp_path, monkeypatch):
    (tmp_path / "videos").mkdir()
    lasts = write_tracks(tmp_path / "videos" / "talk.mp4", [(1, 96, False), FILM])
    with monkeypatch.context() as earlier:
        earlier.setattr(demux, "shown_track", lambda container, _: container.streams.video[0])
        assert pack(tmp_path / "videos", tmp_path / "pack") == 0
    assert np.abs(pictures(gpuload.Clips(tmp_path / "pack", frames=[-1]), 0) - lasts[1]).mean() < 3
