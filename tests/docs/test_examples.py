"""The programs in examples/, run as their docstrings say."""

import os
import re
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, media, oracle
from support.loading import run_gpuload

import gpuload

pytestmark = pytest.mark.timeout(300)

EXAMPLES = ROOT / "examples"


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    result = run_gpuload("demo", "--write-data", folder)
    assert result.stdout.startswith("48 clips"), result.stderr
    return folder


def run(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "LoaderWarning" not in result.stderr
    return result.stdout


def accuracy(printed):
    return float(re.search(r"held-out accuracy: ([\d.]+)%", printed)[1])


def losses(printed):
    return {float(key): float(loss) for key, loss in re.findall(r"([\d.]+): loss (\S+)", printed)}


def test_two_stream_learns_which_way_things_move(shapes):
    assert accuracy(run("two_stream.py", shapes)) > 90


class ForgetsTheSign(gpuload.Loader):
    """Mirrors flow as if it were a picture."""

    def __init__(self, source, **options):
        super().__init__(source, with_params=True, **options)

    def __iter__(self):
        for batch in super().__iter__():
            batch["flow"][batch["flipped"], 0] *= -1
            yield batch


@pytest.fixture
def one_thread():
    """torch's threads spin while they wait for each other, which is slow beside other tests."""
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("one_thread")
def test_two_stream_fails_if_a_flip_leaves_the_sign_of_the_flow(shapes, monkeypatch, capsys):
    monkeypatch.setattr(gpuload, "Loader", ForgetsTheSign)
    monkeypatch.setattr(sys, "argv", ["two_stream.py", str(shapes)])
    runpy.run_path(str(EXAMPLES / "two_stream.py"), run_name="__main__")
    assert 60 < accuracy(capsys.readouterr().out) < 85  # up and down, and half of the rest


def test_ddp_resumes_in_mid_epoch_on_another_number_of_ranks(shapes, tmp_path):
    whole = losses(run("ddp_resume.py", shapes, tmp_path, "--steps", 11))
    assert list(whole) == list(range(1, 12)) and whole[11] < whole[1]
    # The last checkpoint is from step 8, and an epoch has 6.
    resumed = losses(run("ddp_resume.py", shapes, tmp_path, "--steps", 11, "--ranks", 1))
    assert resumed == pytest.approx({step: whole[step] for step in (9, 10, 11)}, abs=1e-3)


@pytest.mark.needs("lightning")
def test_lightning(shapes, tmp_path):
    assert accuracy(run("lightning_fit.py", shapes, tmp_path)) > 90
    assert list(tmp_path.glob("checkpoints/*.ckpt"))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_own_producer_fits_down_to_the_noise(device):
    loss = losses(run("own_producer.py", "--device", device))
    assert loss[1] > 5 and loss[100] == pytest.approx(0.1**2, rel=0.3)


def test_sweep(shapes):
    loss = losses(run("sweep.py", shapes, "--rates", 0.001, 1))
    assert loss[1] < 0.7 and loss[0.001] > 1


@pytest.mark.needs("moto", "obstore")
@pytest.mark.usefixtures("one_thread")
def test_video_text_learns_from_shards_on_s3(s3, tmp_path, variables, monkeypatch, capsys):
    """In this process, which has paid for importing torch."""
    variables(**s3.variables)

    def run_here(*arguments):
        monkeypatch.setattr(sys, "argv", ["video_text.py", *arguments])
        runpy.run_path(str(EXAMPLES / "video_text.py"), run_name="__main__")

    run_here("--write", str(tmp_path))
    run_here(s3.upload(tmp_path) + "/{000..003}.tar")
    found = [float(share) for share in re.findall(r"([\d.]+)% found", capsys.readouterr().out)]
    assert found[0] < 60 and found[-1] > 90


@pytest.mark.usefixtures("one_thread")
def test_the_generator_learns_in_every_bucket(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["generator.py"])
    runpy.run_path(str(EXAMPLES / "generator.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert len(set(re.findall(r"batches of (\(.*\))", printed))) == 6
    first, *_, last = losses(printed).values()
    assert last < first / 2


@pytest.mark.usefixtures("one_thread")
def test_each_window_gets_its_feature_and_time(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    videos = [tmp_path / "videos" / name for name in ("a.mp4", "b.mp4")]
    for path, count in zip(videos, (40, 11), strict=True):
        media.write_video(path, [np.full((64, 64, 3), 5 * n, np.uint8) for n in range(count)])
    monkeypatch.setattr(sys, "argv", ["features.py", "videos", "out"])
    runpy.run_path(str(EXAMPLES / "features.py"), run_name="__main__")
    assert capsys.readouterr().out == "5 windows of 2 videos\n"
    for number, (path, starts) in enumerate(zip(videos, ([0, 8, 16, 24], [0]), strict=True)):
        saved, levels = np.load(f"out/{number}.npz"), np.mean(oracle.video_frames(path), (1, 2, 3))
        means = [levels.take(range(at, at + 16, 2), mode="clip").mean() for at in starts]
        np.testing.assert_allclose(255 * saved["features"].mean(axis=1), means, atol=1)
        np.testing.assert_allclose(saved["seconds"], np.divide(starts, 25))
        assert saved["path"] == str(path)


@pytest.mark.needs("pyarrow")
@pytest.mark.usefixtures("one_thread")
def test_the_policy_learns(tmp_path, monkeypatch, capsys):
    from support import episodes

    monkeypatch.chdir(tmp_path)
    cameras = {"observation.images.top": media.panning(32, 64, 64).__getitem__}
    episodes.write(tmp_path / "robot", [20, 12], cameras)
    monkeypatch.setattr(sys, "argv", ["policy.py", "robot"])
    runpy.run_path(str(EXAMPLES / "policy.py"), run_name="__main__")
    first, *_, last = losses(capsys.readouterr().out).values()
    assert last < first / 2


@pytest.mark.needs("accelerate", "transformers")
def test_video_chat_learns_and_resumes_exactly(tmp_path):
    for n in range(7):
        media.write_video(tmp_path / f"videos/{n % 2}/{n}.mp4", media.panning(30 + 9 * n, seed=n))
    arguments = "video_chat.py", tmp_path / "videos", tmp_path, "--steps", 30
    whole = losses(printed := run(*arguments))
    assert "7 conversations in 1 packs" not in printed and whole[30] < whole[10] / 2
    weights = (tmp_path / "checkpoint-30/model.safetensors").read_bytes()
    shutil.rmtree(tmp_path / "checkpoint-30")
    assert losses(run(*arguments, "--resume", tmp_path / "checkpoint-20")) == whole
    assert (tmp_path / "checkpoint-30/model.safetensors").read_bytes() == weights


def test_each_example_is_listed_and_uses_only_public_names():
    for path in EXAMPLES.glob("*.py"):
        assert f"({path.name})" in (EXAMPLES / "README.md").read_text()
        assert not re.search(r"\._[a-z]|import _", path.read_text()), path.name


def test_the_demo_data_overwrites_nothing(shapes):
    assert "is not empty" in run_gpuload("demo", "--write-data", shapes).stderr
    assert "remove PATH" in run_gpuload("demo", shapes, "--write-data", shapes / "new").stderr
