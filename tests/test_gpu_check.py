"""`make gpu-check` keeps what it has found, however it ends."""

import json

import gpu_check
import pytest
from support import ROOT

pytestmark = pytest.mark.standin

SUITE = """
import time, pytest

def helper(): return "cuda"
def test_good(record_property): record_property("count", len(helper()))
def test_on_the_host(): pass
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_bad(device): assert device == "a reason"
def test_endless(): time.sleep(len(helper()) * 100)
"""


def test_a_step_that_runs_out_of_time_keeps_each_result(tmp_path, monkeypatch):
    (tmp_path / "test_it.py").write_text(SUITE)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.setattr(gpu_check, "SAVE_S", 0.1)
    run = gpu_check.Run(tmp_path, report := tmp_path / "report.json", 100)
    save = run.save

    def save_and_end_after_the_failure():
        save()
        if json.loads(report.read_text())["tests"].get("some", {}).get("failures"):
            run.deadline = 0

    run.save = save_and_end_after_the_failure
    run.test("some", "-p", "gpu_plugin", "-c", ROOT / "pyproject.toml", "-m", "touches_gpu", ".")
    found = json.loads(report.read_text())
    tests = found["tests"]["some"]
    assert not found["passed"] and found["steps"]["some"]["status"] == "out of time"
    assert (tests["passed"], list(tests["measured"].values())) == (1, [{"count": 4}])
    ((name, failure),) = tests["failures"].items()
    assert name.endswith("test_bad[cuda]") and "a reason" in failure
    assert run.faults()[1:] == ["1 tests failed", "no real GPU was tested"]
