"""A short run of bench/chaos.py. Its times are not judged here."""

import json
import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.parametrize("options", ["--device=cpu", "--device=cuda --nvdec --buckets"])
def test_no_byte_changes(options):
    command = [sys.executable, "-m", "bench.chaos", "--faults", "6", *options.split()]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert report["batches_changed"] == 0
    assert report["restarts"] == sum(report["faults"].values()) == 6
    assert report["share_by_nvdec"] == ("--nvdec" in options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", ["--windows", pytest.param("--episodes", marks=pytest.mark.needs("pyarrow"))]
)
def test_nor_does_one_of_windows_or_episodes(source):
    command = [sys.executable, "-m", "bench.chaos", "--faults", "3", source]
    report = json.loads(subprocess.run(command, cwd=ROOT, capture_output=True).stdout)
    assert report["batches_changed"] == 0 and report["faults"]["worker SIGKILL"] >= 1
