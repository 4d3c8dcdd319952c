"""What a file asks of a player: a crop, a pixel aspect, HDR. Loose, packed, cached and on a GPU."""

import json
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from support import oracle
from support.loading import joined, load, run_gpuload
from support.media import panning
from support.packs import assert_same_clips, pack, pictures
from support.plans import render_sample
from support.videos import encode, x264

import gpuload
from gpuload import transforms as T

FRAMES = panning(4, 64, 48)
WHOLE = {"frames": [0, 3]}


def with_aperture(path, left, top, width, height):
    """Adds a `clap` box to an MP4 whose tables come last, so that no offset moves."""
    box = struct.pack(
        ">I4s8i",
        40,
        b"clap",
        width,
        1,
        height,
        1,
        2 * left + width - 64,
        2,
        2 * top + height - 48,
        2,
    )
    data = bytearray(path.read_bytes())
    at = data.rindex(b"avcC") - 4
    for name in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"avc1"):
        size = data.rindex(name, 0, at) - 4
        data[size : size + 4] = (int.from_bytes(data[size : size + 4]) + len(box)).to_bytes(4)
    data[at:at] = box
    path.write_bytes(data)
    return path


def remuxed(path, suffix):
    """FFmpeg carries the crop over, in the new container's own terms."""
    with av.open(str(path)) as source, av.open(str(path.with_suffix(suffix)), "w") as copy:
        stream = copy.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                copy.mux(packet)
    return path.with_suffix(suffix)


def tagged(aspect=None, degrees=0, transfer=2):
    def prepare(_, stream):
        stream.set_display_rotation(degrees)
        stream.codec_context.color_trc = transfer
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect

    return prepare


def resized(frames, size):
    return np.array([Image.fromarray(frame).resize(size, Image.BILINEAR) for frame in frames])


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("degrees", [0, 90, 180])
@pytest.mark.parametrize("box", [(0, 8, 64, 32), (3, 5, 50, 40), (10, 0, 31, 47)])
def test_a_crop_comes_before_the_turn(tmp_path, box, degrees, suffix):
    y, x = np.mgrid[:48, :64]  # colour that changes quickly, so that misplaced chroma shows
    vivid = (128 + 70 * np.sin(np.dstack([x, y, x + y]) / 2.5)).astype(np.uint8)
    path = encode(tmp_path / "a.mp4", x264("bframes=0"), [vivid], prepare=tagged(degrees=degrees))
    left, top, width, height = box
    stored = np.rot90(oracle.video_frames(path)[0], -degrees // 90)
    expected = np.rot90(stored[top : top + height, left : left + width], degrees // 90)
    with_aperture(path, *box)
    got = pictures(
        gpuload.Clips(path if suffix == ".mp4" else remuxed(path, suffix), frames=[0]), 0
    )
    assert got.shape[1:] == expected.shape
    assert np.abs(got[0] - expected)[1:-1, 1:-1].max() <= 2


@pytest.mark.parametrize("box", [(0, 0, 0, 48), (-4, 0, 64, 48), (0, 0, 64, 90)])
def test_an_impossible_crop_is_ignored(tmp_path, box):
    path = with_aperture(encode(tmp_path / "a.mp4", "h264", FRAMES), *box)
    assert pictures(gpuload.Clips(path, **WHOLE), 0).shape == (2, 48, 64, 3)


@pytest.mark.parametrize(
    ("name", "codec", "aspect", "degrees", "size"),
    [
        ("a.mp4", "h264", Fraction(3, 2), 0, (96, 48)),
        ("a.mp4", "h264", Fraction(3, 2), 90, (48, 96)),
        ("a.mkv", "hevc", Fraction(8, 9), 0, (57, 48)),
        ("a.ts", "h264", Fraction(4, 3), 0, (85, 48)),
        ("a.avi", "mpeg4", Fraction(2), 0, (128, 48)),
        ("a.mp4", "h264", None, 0, (64, 48)),
    ],
)
def test_square_pixels(tmp_path, name, codec, aspect, degrees, size):
    path = encode(tmp_path / name, codec, FRAMES, prepare=tagged(aspect, degrees))
    stored = oracle.video_frames(path)[::3]
    assert np.abs(pictures(gpuload.Clips(path, **WHOLE), 0) - stored).mean() < 1
    clips = gpuload.Clips(path, square_pixels=True, **WHOLE)
    assert np.abs(pictures(clips, 0) - resized(stored, size)).mean() < 1.5
    unchanged = [T.Lambda(lambda clip, rng: clip)]
    assert render_sample(clips, 0, unchanged)["rgb"].shape[-2:] == size[::-1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All are shown at 48x32, but for the two that are HDR."""
    root = tmp_path_factory.mktemp("display")
    with_aperture(encode(root / "cropped.mp4", "h264", FRAMES), 6, 10, 48, 32)
    encode(root / "narrow.mp4", "h264", panning(4, 64, 32), prepare=tagged(Fraction(3, 4)))
    both = encode(root / "squeezed.mp4", "h264", FRAMES, prepare=tagged(Fraction(2)))
    with_aperture(both, 20, 8, 24, 32)
    for name, transfer in [("z_hlg.mp4", 18), ("z_pq.mkv", 16)]:
        encode(root / name, "h264", FRAMES, prepare=tagged(transfer=transfer))
    return root


@pytest.mark.filterwarnings("ignore:some videos are HDR")
def test_packs_keep_it_all(folder, tmp_path):
    loose = gpuload.Clips(folder, square_pixels=True, **WHOLE)
    assert pack(folder, tmp_path / "copy") == pack(folder, tmp_path / "small", crf=1) == 0
    assert_same_clips(gpuload.Clips(tmp_path / "copy", square_pixels=True, **WHOLE), loose, seeds=1)
    small = gpuload.Clips(tmp_path / "small", square_pixels=True, **WHOLE)
    for index in range(3):
        assert pictures(small, index).shape == (2, 32, 48, 3)
        assert np.abs(pictures(small, index) - pictures(loose, index)).mean() < 1.5
    with pytest.warns(gpuload.LoaderWarning, match="HDR"):
        pictures(small, 4)


@pytest.mark.parametrize(
    "options", [{"cache": "8MB"}, {"device": "cuda", "decoder": "gpu"}], ids=["cache", "engines"]
)
def test_a_loader_keeps_it_all_and_warns_once_of_hdr(folder, options):
    clips = gpuload.Clips(folder, square_pixels=True, **WHOLE)
    crop = [T.CenterCrop(30)]
    with pytest.warns(gpuload.LoaderWarning, match="HDR") as said:
        rows = joined(load(clips, 2, transforms=crop, dtype="uint8", batch_size=5, **options))
    assert len(said) == 1
    for index in range(3):
        expected = render_sample(clips, index, crop, dtype="uint8")["rgb"].astype(int)
        assert np.abs(rows["rgb"][index::5] - expected).max() <= 1


def test_check_counts_them(folder):
    report = json.loads(run_gpuload("check", folder, "--json", "--square-pixels").stdout)
    assert (report["hdr"], report["non_square_pixels"]) == (2, 2)
    assert report["sizes"] == {"48x32": 3, "64x48": 2}
    assert len(report["warnings"]) == 1 and "HDR" in report["warnings"][0]
