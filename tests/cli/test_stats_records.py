"""`gpuload stats` on records."""

import json

import numpy as np
import pytest
from support.records import STORED, write_lmdb, write_tfrecord
from typer.testing import CliRunner

from gpuload import LoaderWarning
from gpuload import transforms as T
from gpuload._cli import make_app


def stats(*arguments):
    command = ["stats", *map(str, arguments), "--num-workers=1"]
    result = CliRunner().invoke(make_app(), command, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_each_dimension_of_features_of_any_length(tmp_path):
    rng = np.random.default_rng(0)
    features = [rng.normal(1e9, (1, 2, 3), (rng.integers(9), 3)) for _ in range(40)]
    bad = [np.full((2, 3), np.nan), np.zeros((2, 4))]
    stored = [[rows, [1, 2], float(len(rows)), "text"] for rows in features + bad]
    path = write_lmdb(tmp_path / "a.lmdb", stored)
    with pytest.warns(LoaderWarning, match="NaN|dimensions"):
        report = json.loads(stats(path, "--names=fbank,tokens,seconds,", "--json"))
    assert (report.pop("records"), report.pop("skipped")) == (40, 2)
    expected = {"fbank": np.concatenate(features), "seconds": np.c_[[len(f) for f in features]]}
    assert list(report) == list(expected)
    for name, rows in expected.items():
        np.testing.assert_allclose(report[name]["mean"], rows.mean(axis=0), rtol=1e-13)
        np.testing.assert_allclose(report[name]["std"], rows.std(axis=0, ddof=1), rtol=1e-6)


def test_the_pixels_of_a_pattern_of_shards(tmp_path):
    videos = np.random.default_rng(0).integers(200, size=(2, 3, 4, 5, 1), dtype=np.uint8)
    for number, video in enumerate(videos):
        write_tfrecord(tmp_path / f"{number}.tfrecord", [{"raw/video": video.tobytes()}])
    options = "--names=raw/video=video", "--pixels=video", "--shape=3,4,5,1"
    normalize = eval(stats(tmp_path / "*.tfrecord", *options), {"T": T})
    np.testing.assert_allclose(normalize.mean, [videos.mean() / 255], atol=1e-4)
    np.testing.assert_allclose(normalize.std, [videos.std(ddof=1) / 255], atol=1e-4)


@pytest.mark.parametrize(
    ("options", "words"),
    [([], "give --pixels"), (["--split=train"], "is for clips"), (["--shape=a"], "29,118")],
)
def test_options_that_do_not_fit(options, words):
    with pytest.raises(ValueError, match=words):
        stats(STORED / "video.tfrecord.gz", *options)
