import json

import numpy as np
import pytest
from support import media
from support.loading import run_gpuload

from gpuload import transforms as T


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Lossless clips of two sizes, and a broken one. Gives the root, the RGB and the flow."""
    root, rng = tmp_path_factory.mktemp("stored"), np.random.default_rng(0)
    clips = [
        rng.integers(top * np.array([1, 2, 3, 2, 1]), size=(4, *size, 5)).astype(np.uint8)
        for size, top in (((10, 12), 80), ((30, 8), 40))
    ]
    for number, clip in enumerate(clips):
        for pattern, channels in (("{}.png", slice(3)), ("x_{}.png", 3), ("y_{}.png", 4)):
            media.write_frames(root / f"clip{number}", clip[..., channels], pattern)
    (root / "broken.mp4").write_text("not a video")
    return root, clips


def test_the_moments_are_those_of_all_the_pixels(stored):
    root, clips = stored
    options = "--modalities=rgb,flow", "--flow-stack=2", "--frames=0,2", "--json"
    result = run_gpuload("stats", root, *options)
    report = json.loads(result.stdout)
    assert (report["clips"], report["skipped"]) == (2, 1) and "broken.mp4" in result.stderr
    rgb = np.concatenate([clip[::2, ..., :3].reshape(-1, 3) for clip in clips]) / 255
    flow = np.concatenate([clip[..., 3:].reshape(-1, 2) for clip in clips]) / 127.5 - 1
    for name, values in (("rgb", rgb), ("flow", flow)):
        np.testing.assert_allclose(report[name]["mean"], values.mean(axis=0))
        np.testing.assert_allclose(report[name]["std"], values.std(axis=0, ddof=1))


def test_the_text_is_ready_to_paste(stored):
    root, clips = stored
    result = run_gpuload("stats", root, "--transforms", "CenterCrop(2), ToBGR(), Normalize(0, 9)")
    normalize = eval(result.stdout, {"T": T})
    values = np.stack([clips[0][:, 4:6, 5:7, 2::-1], clips[1][:, 14:16, 3:5, 2::-1]]) / 255
    np.testing.assert_allclose(normalize.mean, values.reshape(-1, 3).mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(normalize.std, values.reshape(-1, 3).std(axis=0), rtol=0.01)


def test_named_views_are_measured_each_for_itself(stored):
    root, clips = stored
    transforms = "{'dot': Views(2, [CenterCrop(2), Normalize(0, 9)]), 'all': []}"
    report = json.loads(run_gpuload("stats", root, "--transforms", transforms, "--json").stdout)
    dots = clips[0][:, 4:6, 5:7], clips[1][:, 14:16, 3:5]
    for name, parts in (("dot", dots), ("all", clips)):
        values = np.concatenate([part[..., :3].reshape(-1, 3) for part in parts]) / 255
        np.testing.assert_allclose(report[name]["mean"], values.mean(axis=0))


def test_no_readable_clip_is_an_error(stored):
    result = run_gpuload("stats", stored[0] / "broken.mp4")
    assert result.returncode == 1 and "Traceback" not in result.stderr and not result.stdout
