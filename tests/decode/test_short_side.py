"""`decode_short_side=`: large JPEGs shrunk in the DCT, by a scale that the file alone sets."""

import io
from functools import partial

import numpy as np
import pytest
from PIL import Image
from support import jpegs, media, oracle
from support.loading import assert_same, load
from support.plans import render_sample

import gpuload
from gpuload import _native
from gpuload import transforms as T

pytestmark = pytest.mark.skipif(not _native.JPEG_LIBRARY, reason="libjpeg-turbo does the scaling")
AUGMENT = [T.RandomResizedCrop(24, scale=(0.5, 1)), T.RandomHorizontalFlip()]


def decode(files, short_side, region=(0, 0, 1, 1)):
    arena = _native.Arena()
    arena.focus(*region)
    buffers = [np.frombuffer(file, np.uint8) for file in files]
    return jpegs.planes_of(arena, arena.add_jpegs(buffers, False, short_side=short_side))


def test_each_file_takes_the_smallest_scale_that_is_large_enough():
    shrinks = {(63, 200): 1, (200, 64): 2, (127, 127): 2, (128, 130): 4, (600, 520): 8}
    files = [jpegs.encode(media.scenery(*size)) for size in shrinks]
    for order in (1, -1):
        steps = [planes[0].siting[2:] for planes in decode(files[::order], 32)]
        assert steps[::order] == [[shrink, shrink] for shrink in shrinks.values()]


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("sampling", [*jpegs.SAMPLINGS, "grey"])
def test_luma_equals_pillows_draft_and_a_crop_changes_no_sample(sampling, progressive):
    rng, scene = np.random.default_rng(0), media.scenery(203, 165)
    pixels, sampling = (scene[..., 0].copy(), "4:2:0") if sampling == "grey" else (scene, sampling)
    file = jpegs.encode(pixels, sampling=sampling, progressive=progressive)
    for short_side in (80, 40, 20):
        draft = Image.open(io.BytesIO(file))
        draft.draft("L", (short_side, short_side))
        (whole,) = decode([file], short_side)
        np.testing.assert_array_equal(whole[0].samples, np.asarray(draft), strict=True)
        for _ in range(8):
            (part,) = decode([file], short_side, np.sort(rng.random((2, 2)), axis=0).ravel())
            for plane, all_of_it in zip(part, whole, strict=True):
                left, top, right, bottom = plane.window
                expected = all_of_it.samples[top:bottom, left:right]
                np.testing.assert_array_equal(plane.samples, expected)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    root = tmp_path_factory.mktemp("large")
    for subsampling in range(3):
        frames = media.panning(3, 331, 205, subsampling)
        folder = media.write_frames(root / str(subsampling), frames, subsampling=subsampling)
        media.write_flow(folder, 2, 165, 102)
    return partial(gpuload.Clips, root, modalities=("rgb", "flow"), frames=[0, 1], flow_stack=1)


@pytest.mark.parametrize("index", range(3))
def test_the_box_stays_in_source_pixels(large, device, index):
    def sample(clips):
        return render_sample(clips, index, AUGMENT, seed=index, device=device, dtype="uint8")

    full, shrunk = sample(large()), sample(large(decode_short_side=48))
    np.testing.assert_array_equal(shrunk["box"], full["box"])
    frames = oracle.folder_frames(large().paths[index])
    expected = oracle.rgb_clip(frames, [0, 1], shrunk["box"], (24, 24), shrunk["flipped"])
    assert np.abs(shrunk["rgb"] - expected).mean() < 1.5
    for name in ("rgb", "flow"):
        assert 0 < np.abs(shrunk[name].astype(int) - full[name]).mean() < 1.5


def test_cached_bytes_equal_uncached_ones(large, device):
    options = {"epochs": 2, "transforms": AUGMENT, "with_params": True, "device": device}
    clips = large(decode_short_side=48)
    assert_same(load(clips, cache="8MB", **options), load(clips, **options))


@pytest.mark.parametrize(
    ("value", "error"), [(0, ValueError), (2**40, ValueError), ("8", TypeError)]
)
def test_bad_values(large, value, error):
    with pytest.raises(error, match="decode_short_side"):
        large(decode_short_side=value)
