"""`make gpu-check`: build offline, run the suite and the benchmark on the real GPU, and report.

It uses the Python that runs it, with what that has installed, plus any wheels in .whl/. Nothing is
installed outside build/gpu-check/.
"""

import importlib.machinery
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
STAGE = ROOT / "build" / "gpu-check"
LIMIT_S = 570
ALONE_S = 40
BENCHMARK_S = 290
INSTALL = ["pip", "install", "-q", "--no-index", "--no-deps", "--target"]
# Test files that import one of these are left out where it is absent, and the report names it.
OPTIONAL = [
    "accelerate",
    "boto3",
    "cv2",
    "datasets",
    "google",
    "google_crc32c",
    "lightning",
    "lmdb",
    "matplotlib",
    "moto",
    "obstore",
    "pandas",
    "pyarrow",
    "soundfile",
    "soxr",
    "timm",
    "torchvision",
    "transformers",
    "webdataset",
]


class Run:
    """Steps under one deadline."""

    def __init__(self):
        self.began = time.monotonic()
        self.steps = {}

    def step(self, name, arguments, *, keep_s=0, stdout=None):
        print(f"== {name}", flush=True)
        began = time.monotonic()
        paths = [str(STAGE), str(STAGE / "wheels"), os.environ.get("PYTHONPATH")]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        command = [sys.executable, "-m", *map(str, arguments)]
        process = subprocess.Popen(
            command, cwd=STAGE, env=environment, stdout=stdout, process_group=0
        )
        try:
            status = process.wait(max(self.began + LIMIT_S - keep_s - began, 1))
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        self.steps[name] = {"status": status, "seconds": round(time.monotonic() - began, 1)}
        return status == 0


def build(run):
    """The stage holds the installed package beside the tests, so that no checkout shadows it."""
    shutil.rmtree(STAGE, ignore_errors=True)
    STAGE.mkdir(parents=True)
    wheels = sorted((ROOT / ".whl").glob("*.whl"))
    if wheels and not run.step("wheels", [*INSTALL, STAGE / "wheels", *wheels]):
        return False
    options = ["--no-build-isolation", f"--config-settings=build-dir={STAGE / 'cmake'}"]
    if not run.step("build", [*INSTALL, STAGE, *options, ROOT]):
        return False
    for folder in ("bench", "docs", "examples", "kernels", "licenses", "tests"):
        shutil.copytree(ROOT / folder, STAGE / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("LICENSE", "NOTICE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / file, STAGE)
    return True


def read_json(name):
    try:
        return json.loads((STAGE / name).read_text())
    except (OSError, ValueError):
        return None


def read_tests():
    files = sorted(STAGE.glob("tests*.xml"))
    if not files:
        return None
    cases = [case for file in files for case in ElementTree.parse(file).iter("testcase")]
    failures = {
        f"{case.get('classname')}::{case.get('name')}": problem.get("message", "")[:500]
        for case in cases
        for problem in case
        if problem.tag in ("failure", "error", "skipped")
    }
    return {"passed": len(cases) - len(failures), "failures": failures}


def absent_packages():
    folders = [str(STAGE / "wheels"), *sys.path]
    finder = importlib.machinery.PathFinder
    return [name for name in OPTIONAL if not finder.find_spec(name, folders)]


def main():
    run, card = Run(), None
    if build(run):
        with (STAGE / "doctor.json").open("w") as file:
            run.step("doctor", ["gpuload", "doctor", "--json"], stdout=file)
        found = [entry for entry in read_json("doctor.json") or [] if entry["topic"] == "cuda:0"]
        card = found[0]["detail"].partition(":")[0] if found and found[0]["works"] else None
    if card:
        jobs = max(min(len(os.sched_getaffinity(0)) // 2, 8), 2)
        pytest = ["pytest", "-q", "--real-gpu"]
        shared = [*pytest, f"-n{jobs}", "-m", "not alone", "--junitxml=tests.xml"]
        run.step("tests", shared, keep_s=BENCHMARK_S + ALONE_S)
        alone = [*pytest, "-m", "alone", "--junitxml=tests-alone.xml"]
        run.step("tests that need the whole GPU", alone, keep_s=BENCHMARK_S)
        run.step("benchmark", ["bench.gpu", "--json", "benchmark.json"])

    is_real = bool(card) and "stand-in" not in card
    report = {
        "passed": is_real and all(step["status"] == 0 for step in run.steps.values()),
        "gpu": card,
        "seconds": round(time.monotonic() - run.began, 1),
        "steps": run.steps,
        "doctor": read_json("doctor.json"),
        "tests": read_tests(),
        "absent_packages": absent_packages(),
        "benchmark": read_json("benchmark.json"),
    }
    out = Path(sys.argv[1])
    out.write_text(json.dumps(report, indent=2) + "\n")
    failed = [name for name, step in run.steps.items() if step["status"] != 0]
    reasons = [f"the step '{name}' failed" for name in failed]
    reasons += [] if is_real else ["no real GPU was tested"]
    verdict = "passed" if report["passed"] else f"not passed: {', '.join(reasons)}"
    if report["absent_packages"]:
        print(f"Left out: the tests that need {', '.join(report['absent_packages'])}")
    print(f"gpu-check {verdict}; the report is in {out}")
    return 0 if report["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
