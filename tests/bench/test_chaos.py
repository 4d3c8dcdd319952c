"""A short run of bench/chaos.py. Its times are not judged here."""

import json
import subprocess
import sys

from support import ROOT


def test_no_byte_changes(device):
    command = [sys.executable, "-m", "bench.chaos", "--faults", "6", "--device", device]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert report["batches_changed"] == 0
    assert report["restarts"] == sum(report["faults"].values()) == 6
