"""Our own FLAC decoder gives the samples that were encoded, or leaves the file to libsndfile."""

import io

import av
import numpy as np
import pytest
import soundfile
from support import flacs
from support.sequences import mutations
from support.sound import RATE, all_of, cut, noise, tones, write

from gpuload import AudioWindows, _native


@pytest.fixture(params=[True, False], ids=["avx2", "portable"])
def avx2(request):
    return request.param


def speech(count, loudness=6000):
    return (loudness * tones(np.arange(count) / RATE) + noise(count, 0) // 512).astype(np.int16)


# Between them, these make an encoder use each kind of subframe, and wasted bits.
VARIED = np.concatenate(
    [speech(30_000), np.full(9000, -7), noise(9000, 1), speech(9000) & ~7, speech(9001, 60_000)]
).astype(np.int16)


def read(path, start, stop, avx2, rate=RATE):
    out = np.empty(stop - start, np.int16)
    with open(path, "rb") as file:
        return out if _native.read_flac(file.fileno(), rate, start, out, avx2) else None


def check_spans(path, samples, avx2, rate=RATE):
    count = len(samples)
    drawn = np.sort(np.random.default_rng(0).integers(count, size=(25, 2))).tolist()
    for start, stop in [(0, count), (0, 1), (count - 1, count), *drawn]:
        np.testing.assert_array_equal(read(path, start, stop, avx2, rate), samples[start:stop])
    assert read(path, count - 1, count + 1, avx2, rate) is None


@pytest.mark.parametrize(
    ("level", "rate"), [(0, 8000), (0.5, 16_000), (1, 44_100), (0.5, 11_025), (0.5, 9000)]
)
def test_files_of_libflac(tmp_path, avx2, level, rate):
    path = write(tmp_path / "a.flac", VARIED, rate, compression_level=level)
    check_spans(path, VARIED, avx2, rate)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression_level": "0", "frame_size": "16"},
        {"compression_level": "12", "lpc_coeff_precision": "12"},
        {"frame_size": "65535"},
        {"frame_size": "192"},
    ],
    ids=str,
)
def test_files_of_ffmpeg(tmp_path, avx2, options):
    samples = VARIED[:-9001]
    with av.open(str(path := tmp_path / "a.flac"), "w") as container:
        container.metadata["comment"] = "long " * 5000
        stream = container.add_stream("flac", RATE, options, layout="mono", format="s16")
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.rate = RATE
        container.mux([*stream.encode(frame), *stream.encode()])
    check_spans(path, samples, avx2)


RARE = [
    (100, {"low_bits": (None, 7)}),
    (64, {"fixed": 4, "low_bits": (None,) * 16}),  # its first partition is empty
    (33, {"fixed": 0, "low_bits": (0,)}),  # codes of thousands of bits
    (256, {"fixed": 3, "low_bits": (20, 3, None, 12), "wide": True}),
    (17, {"fixed": 1, "wasted": 2}),
    (4096, {"linear": [4096, *[-9, 11] * 15, 5], "shift": 12}),
    (48, {"linear": [-16384], "shift": 15}),
] * 2


def rare_frames():
    samples, frames, first = speech(sum(n for n, _ in RARE), 900) & ~3, [], 0
    for length, options in RARE:
        body = flacs.subframe(samples[first : first + length], **options)
        frames.append(flacs.frame(first, length, body))
        first += length
    return samples, frames


def test_the_rare_parts_of_the_format(tmp_path, avx2):
    samples, frames = rare_frames()
    (path := tmp_path / "a.flac").write_bytes(flacs.stream(frames, len(samples)))
    with av.open(str(path)) as container:
        theirs = np.hstack([frame.to_ndarray()[0] for frame in container.decode(audio=0)])
    np.testing.assert_array_equal(theirs, samples)
    check_spans(path, samples, avx2)


def test_a_frame_that_is_missing_or_out_of_place_is_refused(tmp_path, avx2):
    samples, frames = rare_frames()
    for changed in (frames[1:], frames[:2] + frames[3:], frames[:2] + frames[1:]):
        (path := tmp_path / "a.flac").write_bytes(flacs.stream(changed, len(samples)))
        assert read(path, 0, 500, avx2) is None


def test_sums_past_32_bits_are_left_to_the_library(tmp_path, avx2):
    samples = 32_000 + noise(64, 0) // 512
    body = flacs.subframe(samples, linear=[16_383] * 8, shift=15, low_bits=(None,))
    (path := tmp_path / "a.flac").write_bytes(flacs.stream([flacs.frame(0, 64, body)], 64))
    assert read(path, 0, 64, avx2) is None
    np.testing.assert_array_equal(all_of(AudioWindows(path, window=32)), cut([samples / 2**15], 32))


def test_other_streams_are_left_to_the_library(tmp_path, avx2):
    samples = speech(5000)
    for path in (
        write(tmp_path / "stereo.flac", np.stack([samples, samples], 1)),
        write(tmp_path / "24.flac", samples, subtype="PCM_24"),
        write(tmp_path / "8.flac", samples, subtype="PCM_S8"),
        write(tmp_path / "rate.flac", samples, 8000),
        write(tmp_path / "wav.flac", samples, format="WAV"),
    ):
        assert read(path, 0, 5000, avx2) is None
        wave = soundfile.read(path, dtype="float32", always_2d=True)[0].mean(1)
        np.testing.assert_array_equal(all_of(AudioWindows(path, window=1000)), cut([wave], 1000))


def test_windows_of_a_long_recording_need_no_library(tmp_path, monkeypatch):
    samples = speech(1_200_000)
    windows = AudioWindows(write(tmp_path / "a.flac", samples), window=20_480)
    monkeypatch.delattr(soundfile, "SoundFile")
    np.testing.assert_array_equal(all_of(windows), cut([samples / 2**15], 20_480))


def test_damage_never_gives_wrong_samples(tmp_path, avx2):
    samples, file, refused = speech(6000), io.BytesIO(), 0
    soundfile.write(file, samples, RATE, format="FLAC", compression_level=0.2)
    for number, changed in enumerate(mutations(file.getvalue(), 500)):
        (path := tmp_path / "a.flac").write_bytes(changed)
        start = number % 2 * 3000
        got = read(path, start, 6000, avx2)
        refused += got is None
        assert got is None or np.array_equal(got, samples[start:])
    assert 250 < refused < 500
