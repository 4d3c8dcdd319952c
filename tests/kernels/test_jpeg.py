"""Our JPEG decoder against libjpeg-turbo and Pillow, to the bit."""

import io
import os

import numpy as np
import pytest
from PIL import Image
from support import jpegs, media

from gpuload import _native

OWN = pytest.mark.parametrize("decoder", ["own", "avx2", "portable"])
needs_library = pytest.mark.skipif(not _native.JPEG_LIBRARY, reason="built without libjpeg-turbo")
SCENE = media.scenery(100, 70)


def random_region(rng):
    (left, right), (top, bottom) = np.sort(rng.uniform(-0.1, 1.1, (2, 2)))
    return left, top, right, bottom


def random_files(rng, **options):
    return [jpegs.random_file(rng, **options) for _ in range(rng.integers(1, 12))]


def pillow_planes(file):
    image = Image.open(io.BytesIO(file))
    image.draft("YCbCr", None)
    return np.atleast_3d(image).transpose(2, 0, 1)


def assert_same_pictures(pictures, expected):
    for picture, other in zip(pictures, expected, strict=True):
        for plane, other_plane in zip(picture, other, strict=True):
            assert (plane.window, plane.siting) == (other_plane.window, other_plane.siting)
            np.testing.assert_array_equal(plane.samples, other_plane.samples)


def replaced(file, marker, offset, new):
    at = file.index(marker) + offset
    return file[:at] + new + file[at + len(new) :]


@needs_library
@OWN
@pytest.mark.parametrize("seed", range(25))
def test_planes_equal_the_librarys(decoder, seed):
    rng = np.random.default_rng(seed)
    files = random_files(rng)
    for region, luma_only in [((0, 0, 1, 1), False), (random_region(rng), seed % 3 == 0)]:
        ours, theirs = (jpegs.decode(files, d, region, luma_only) for d in (decoder, "library"))
        assert_same_pictures(ours, theirs)


@pytest.mark.parametrize(
    "decoder, progressive",
    [("own", False), ("portable", False), pytest.param("auto", True, marks=needs_library)],
)
@pytest.mark.parametrize("seed", range(10))
def test_planes_of_full_resolution_equal_pillows(decoder, progressive, seed):
    files = random_files(np.random.default_rng(100 + seed), progressive=progressive)
    for file, picture in zip(files, jpegs.decode(files, decoder), strict=True):
        for plane, expected in zip(picture, pillow_planes(file), strict=True):
            if plane.siting == [0, 0, 1, 1]:
                np.testing.assert_array_equal(plane.samples, expected)


@pytest.mark.parametrize("decoder", ["own", pytest.param("library", marks=needs_library)])
@pytest.mark.parametrize("seed", range(10))
def test_a_window_equals_that_part_of_a_whole_decode(decoder, seed):
    rng = np.random.default_rng(200 + seed)
    files = random_files(rng, most_side=450, progressive=decoder == "library" and seed % 2)
    wholes, parts = jpegs.decode(files, decoder), jpegs.decode(files, decoder, random_region(rng))
    for whole, part in zip(wholes, parts, strict=True):
        for whole_plane, plane in zip(whole, part, strict=True):
            left, top, right, bottom = plane.window
            expected = whole_plane.samples[top:bottom, left:right]
            np.testing.assert_array_equal(plane.samples, expected)


def test_more_sets_of_codes_than_are_kept():
    files = [jpegs.encode(media.scenery(40, 40, seed), optimise=True) for seed in range(20)] * 2
    alone = [jpegs.decode([file], "own")[0] for file in files]
    assert_same_pictures(jpegs.decode(files, "own"), alone)


def test_grey_with_sampling_factors_that_mean_nothing():
    file = replaced(jpegs.encode(SCENE[..., 0].copy()), b"\xff\xc0", 11, b"\x22")
    ((plane,),) = jpegs.decode([file], "own")
    np.testing.assert_array_equal(plane.samples, pillow_planes(file)[0])


@pytest.mark.parametrize("tail", [b"\0" * 9, b"\xff", b"\xff\xd8\xff\xe0 another picture"])
def test_bytes_after_the_end_are_ignored(tail):
    file = jpegs.encode(SCENE)
    assert_same_pictures(jpegs.decode([file + tail], "own"), jpegs.decode([file], "own"))


ODD_FILES = {
    "progressive": lambda: jpegs.encode(SCENE, progressive=True),
    "16-bit quantisers": lambda: jpegs.by_pillow(SCENE, qtables=[[300] * 64] * 2),
    "huge terms": lambda: replaced(jpegs.encode(SCENE, 100), b"\xff\xdb", 6, b"\xff" * 63),
    "huge DC": lambda: replaced(jpegs.encode(SCENE, 100), b"\xff\xdb", 5, b"\xff"),
    "padded restart": lambda: jpegs.encode(SCENE, restart=2).replace(b"\xff\xd1", b"\xff\xff\xd1"),
}


@OWN
@pytest.mark.parametrize("kind", ODD_FILES)
def test_odd_files_are_handed_on_and_keep_their_place(decoder, kind):
    plain = jpegs.encode(SCENE)
    files = [plain, ODD_FILES[kind](), plain]
    assert [picture is None for picture in jpegs.decode(files, decoder)] == [False, True, False]
    if _native.JPEG_LIBRARY:
        assert_same_pictures(jpegs.decode(files), jpegs.decode(files, "library"))


def test_what_is_left_to_pillow():
    exif = Image.Exif()
    exif[0x112] = 6
    files = [
        jpegs.by_pillow(SCENE, exif=exif),
        jpegs.by_pillow(SCENE, "CMYK"),
        jpegs.by_pillow(SCENE, keep_rgb=True),
        b"\x89PNG\r\n\x1a\n",
        b"",
    ]
    assert jpegs.decode(files) == [None] * len(files)


@pytest.mark.parametrize("share", [0.4, 0.7, 0.999])
def test_a_cut_file_raises_even_if_the_window_ends_before_the_cut(share):
    file = jpegs.encode(SCENE)
    with pytest.raises(ValueError) as caught:
        jpegs.decode([file, file[: int(len(file) * share)], file], region=(0, 0, 1, 0.1))
    assert caught.value.args == ("the JPEG is cut short", 1)


DAMAGE = {
    "hole": lambda file: file[:1000] + file[-200:],
    "marker in the scan": lambda file: replaced(file, b"\xff\xda", 300, b"\xff\xd9"),
    "restart out of order": lambda file: file.replace(b"\xff\xd1", b"\xff\xd5"),
    "too many codes": lambda file: replaced(file, b"\xff\xc4", 5, b"\x02\x01\x03"),
    "taller than its data": lambda file: replaced(file, b"\xff\xc0", 5, b"\x10\x00"),
    "missing quantisers": lambda file: replaced(file, b"\xff\xc0", 12, b"\x03"),
}


@OWN
@pytest.mark.parametrize("kind", DAMAGE)
def test_a_corrupt_file_raises_and_harms_no_other(decoder, kind):
    file = jpegs.encode(SCENE, restart=7)
    files = [file, DAMAGE[kind](file), file]
    before, damaged, after = jpegs.decode(files, decoder)
    assert damaged is None
    assert_same_pictures([before, after], jpegs.decode([file] * 2, decoder))
    if _native.JPEG_LIBRARY:
        with pytest.raises(ValueError, match=r", 1\)$"):  # the cause, and which file
            _native.Arena().add_jpegs([np.frombuffer(each, np.uint8) for each in files], False)


def test_a_size_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="past the limit"):
        jpegs.decode([replaced(jpegs.encode(SCENE), b"\xff\xc0", 7, b"\xf0\x00")])


def test_files_on_disk(tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(700, 700, 3), dtype=np.uint8)
    small = jpegs.encode(SCENE)
    files = {"a/1": small, "a/2": jpegs.encode(noise, 100), "b/1": small + b"tail", "b/2": small}
    for name, file in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(file)
    os.mkfifo(tmp_path / "a/pipe")
    (tmp_path / "a/cut").write_bytes(small[:-5])
    unreadable = ["a/pipe", "a/missing", "a", "a/", "c/1", "c/2"]
    paths = [os.fsencode(f"{tmp_path}/{name}") for name in [*files, *unreadable, "a/cut"]]

    arena, descriptors = _native.Arena(), len(os.listdir("/proc/self/fd"))
    pictures = jpegs.planes_of(arena, arena.add_jpeg_files(paths[:-1], False))
    assert_same_pictures(pictures[: len(files)], jpegs.decode(files.values()))
    assert pictures[len(files) :] == [None] * len(unreadable)
    with pytest.raises(ValueError) as caught:
        arena.add_jpeg_files(paths, False)
    assert caught.value.args == ("the JPEG is cut short", paths[-1])
    assert len(os.listdir("/proc/self/fd")) == descriptors
