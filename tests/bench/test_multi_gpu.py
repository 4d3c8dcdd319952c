"""The multi-GPU benchmarks run to the end, small. No time that they report is checked."""

import json
import subprocess
import sys

import pytest
import standin
from PIL import Image
from support import ROOT
from support.media import panning, write_video

pytestmark = [pytest.mark.standin, pytest.mark.slow, pytest.mark.timeout(400)]

BRIEF = ["--seconds=0.05", "--megabytes=1", "--puts=5"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a benchmark, and gives what it printed and its JSON."""
    folder = tmp_path_factory.mktemp("bench")
    footage = write_video(folder / "footage.mp4", panning(4))
    small = ["--workers=1", "--batch-size=1", "--rounds=1", f"--footage={footage}"]
    small += [f"--data={folder}", f"--json={folder / 'results.json'}"]

    def run(name, *arguments, env):
        command = [sys.executable, "-m", f"bench.{name}", *small, *arguments]
        result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout, json.loads((folder / "results.json").read_text())

    return run


def test_every_part_runs_on_two_devices_and_disowns_its_times(run, tmp_path):
    plot = tmp_path / "box.png"
    printed, report = run("multi_gpu", *BRIEF, f"--plot={plot}", env=standin.environment(no_peer=1))
    assert "times mean nothing" in printed
    assert "times mean nothing" in report["caveat"]
    assert report["links"]["peer_access"] == [[True, False], [False, True]]
    assert [len(row) for row in report["links"]["gb_per_s"]] == [2, 2]
    assert [(pair["reader"], pair["puts"]) for pair in report["handshake"]] == [
        ("cuda:0", 5),
        ("cuda:1", 5),
    ]
    same = "CUDA IPC, same GPU"
    assert [(case["arrangement"], case["transfers"]) for case in report["scaling"]] == [
        ("per_rank", [same]),
        ("served", [same]),
        ("dedicated", ["CUDA IPC, through the host"]),
        ("per_rank", [same, same]),
        ("served", [same, same]),
    ]
    with Image.open(plot) as image:
        image.verify()


def test_with_no_gpu_it_measures_the_cpu_and_says_so(run, tmp_path):
    hidden = standin.environment() | {"CUDA_VISIBLE_DEVICES": ""}
    printed, report = run("multi_gpu", *BRIEF, f"--plot={tmp_path / 'box.svg'}", env=hidden)
    assert "No GPU was used" in printed
    assert [case["transfers"] for case in report["scaling"]] == [["shared memory"]] * 2


def test_broadcast_compares_many_trainers_with_one(run):
    _, report = run("broadcast", "--trainers=2", "--batches=8", env=standin.environment())
    one, many = (report["cpu_ms_per_clip"][side]["median"] for side in ("one", "many"))
    assert report["ratio"]["median"] == pytest.approx(many / one)
