"""A short run of bench/chaos.py over HTTP. Its times are not judged here."""

import json
import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.needs("obstore")
def test_no_byte_changes_when_any_process_is_killed_or_stopped():
    command = [sys.executable, "-m", "bench.chaos", "--remote", "--faults=3", "--seed=106"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert report["batches_changed"] == 0
    assert {"fetcher SIGKILL", "fetcher SIGSTOP"} < set(report["faults"])
