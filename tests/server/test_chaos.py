"""Short runs of support/chaos.py. Their times are not judged here."""

import pytest
from support.chaos import run_apart


@pytest.mark.parametrize(
    "job, device, decoder", [("frames", "cpu", "cpu"), ("buckets", "cuda", "gpu")]
)
def test_no_byte_changes(job, device, decoder):
    report = run_apart(job, device, faults=6, decoder=decoder)
    assert report["batches_changed"] == 0
    assert report["restarts"] == sum(report["faults"].values()) == 6
    assert report["share_by_nvdec"] == (decoder == "gpu")


def test_no_byte_of_a_composed_job_changes():
    report = run_apart("composed")
    assert report["batches_changed"] == 0 and report["restarts"] == 3
    assert {"small", "small_large", "clips", "clips_grid", "ids", "mask"} <= set(report["fields"])


@pytest.mark.needs("obstore")
def test_no_byte_changes_over_http():
    report = run_apart("remote", seed=106)
    assert report["batches_changed"] == 0
    assert {"fetcher SIGKILL", "fetcher SIGSTOP"} < set(report["faults"])


@pytest.mark.parametrize(
    "job", ["windows", pytest.param("episodes", marks=pytest.mark.needs("pyarrow"))]
)
def test_no_byte_of_windows_or_episodes_changes(job):
    report = run_apart(job)
    assert report["batches_changed"] == 0 and report["faults"]["worker SIGKILL"] >= 1
