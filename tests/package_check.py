"""`make package-check`: install the last commit as users do, and run it outside the checkout.

  wheel       Python 3.11: the source archive, a wheel from it, auditwheel; every extra, with every
              dependency at its lower bound
  3.12, ...   each later Python: a git URL; every extra, with every dependency at its newest
  no-libjpeg  a build with GPULOAD_LIBJPEG=OFF; the lower bounds again, with CUDA 13's

CUDA is the stand-in driver, which shows that the kernel sources are packaged and compile.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

import standin
from pythons import SUPPORTED, find_python

ROOT = Path(__file__).resolve().parents[1]
EXTRAS = ("audio", "flow", "records", "remote", "tables")
TEST_TOOLS = ["hypothesis", "psutil", "pytest", "pytest-timeout"]
CORE_TESTS = [
    "decode/test_pixels.py",
    "server/test_stream.py",
    "client/test_threads.py",
    "decode/video/test_order.py",
    "decode/video/test_pixels.py",
]
EXTRAS_TESTS = [
    "sources/audio/test_clips.py",
    "cli/test_flow.py",
    "sources/records/test_records.py",
    "sources/tables/test_parquet.py",
    "remote/test_web.py",
    "compat/test_proc_load.py",
]
IN_THE_WHEEL = [
    r"gpuload/py\.typed",
    r"gpuload/_kernels/tiled\.cu",
    r"gpuload\.libs/libjpeg-",
    r".*/licenses/LICENSE",
    r".*/licenses/NOTICE",
    r".*/licenses/libjpeg-turbo\.txt",
]


def require(condition, problem):
    if not condition:
        sys.exit(f"package-check FAILED: {problem}")


class Trial:
    """A new virtual environment, and a folder to run in that holds the tests but no package."""

    def __init__(self, folder, python, source):
        self.folder, self.source = folder, source
        self.project = tomllib.loads((source / "pyproject.toml").read_text())
        for name in ("docs", "tests"):
            shutil.copytree(source / name, folder / name)
        shutil.copy(source / "pyproject.toml", folder)
        (folder / "build").mkdir()
        (folder / "build" / "standin").symlink_to(standin.FOLDER)
        subprocess.run([python, "-m", "venv", folder / "venv"], check=True)

    def run(self, *command, capture=False, **variables):
        print("$", *command, flush=True)
        path = f"{self.folder / 'venv' / 'bin'}{os.pathsep}{os.environ['PATH']}"
        result = subprocess.run(
            command,
            cwd=self.folder,
            env=standin.environment() | variables | {"PATH": path, "PYTHONPATH": ""},
            stdout=subprocess.PIPE if capture else None,
            text=True,
        )
        require(result.returncode == 0, f"the last command ended with {result.returncode}")
        return result.stdout

    def install(self, *requirements, **variables):
        self.run("python", "-m", "pip", "install", "-q", *requirements, **variables)

    def requirements(self, *extras):
        """Without CuPy, which cannot run on the stand-in."""
        project = self.project["project"]
        optional = [line for extra in extras for line in project["optional-dependencies"][extra]]
        return [line for line in project["dependencies"] + optional if "cupy" not in line]

    def install_gpu_arrays(self, extra):
        """PyCUDA is built for the stand-in. Of CuPy it only shows that a wheel fits the rest."""
        note = standin.FOLDER / f"pycuda-wheel-{self.folder.name}"
        self.run("python", ROOT / "tests" / "standin" / "build_pycuda.py", note)
        self.install(note.read_text())
        lines = self.project["project"]["optional-dependencies"][extra]
        self.install("--dry-run", "--only-binary=:all:", *lines)

    def check(self, *, libjpeg, tests):
        report = json.loads(self.run("python", "-m", "gpuload", "doctor", "--json", capture=True))
        for finding in report:
            print(f"  {finding['topic']}: {finding['detail']}")
        works = {finding["topic"]: finding["works"] for finding in report}
        require(works["JPEG"] == libjpeg, "doctor is wrong about libjpeg-turbo")
        require(works.get("cuda:0"), "the CUDA kernels fail their check")
        self.run("gpuload", "demo")
        chosen = "not hugging_face and not in_a_store"  # which need `datasets` and moto
        self.run("python", "-m", "pytest", "-q", "-k", chosen, *(f"tests/{name}" for name in tests))


def lowest(requirements):
    """`a>=1.2,<2` becomes `a==1.2`."""
    return [line.partition(",")[0].replace(">=", "==") for line in requirements]


def wheel(trial):
    builder = lowest(trial.project["build-system"]["requires"])
    trial.install("auditwheel", "build", "patchelf", *builder)
    trial.run("python", "-m", "build", "--no-isolation", "-o", "dist", trial.source)
    trial.run("auditwheel", "repair", "-w", "repaired", *trial.folder.glob("dist/*.whl"))
    (repaired,) = trial.folder.glob("repaired/*.whl")
    with zipfile.ZipFile(repaired) as archive:
        for pattern in IN_THE_WHEEL:
            found = any(re.match(pattern, name) for name in archive.namelist())
            require(found, f"the wheel has no {pattern}")
    trial.install(repaired, *TEST_TOOLS, *lowest(trial.requirements(*EXTRAS, "cuda12")))
    trial.install_gpu_arrays("cuda12")
    code = "import gpuload; print(open('/proc/self/maps').read())"
    loaded = trial.run("python", "-c", code, capture=True)
    require("gpuload.libs/libjpeg-" in loaded, "the bundled libjpeg is not the one that is loaded")
    trial.check(libjpeg=True, tests=CORE_TESTS + EXTRAS_TESTS)


def git(trial):
    trial.install(f"git+file://{trial.source}", *TEST_TOOLS, *trial.requirements(*EXTRAS, "cuda13"))
    trial.install_gpu_arrays("cuda13")
    trial.check(libjpeg=True, tests=CORE_TESTS + EXTRAS_TESTS)


def no_libjpeg(trial):
    oldest = lowest(trial.requirements("flow", "cuda13"))  # a test writes its TIFFs with OpenCV
    trial.install(trial.source, *TEST_TOOLS, *oldest, GPULOAD_LIBJPEG="OFF")
    trial.check(
        libjpeg=False, tests=["decode/test_pixels.py", "sources/files/test_frame_folders.py"]
    )


TRIALS = {"wheel": wheel, **dict.fromkeys(SUPPORTED[1:], git), "no-libjpeg": no_libjpeg}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("trials", nargs="*", help="by default, all")
    parser.add_argument("--keep", type=Path, help="a new folder to work in, which is kept")
    options = parser.parse_args()
    names = options.trials or list(TRIALS)
    require(set(names) <= set(TRIALS), f"the trials are {', '.join(TRIALS)}, not {names}")
    with tempfile.TemporaryDirectory(prefix="gpuload-package-") as temporary:
        folder = (options.keep or Path(temporary)).resolve()
        subprocess.run(["git", "clone", "-q", ROOT, folder / "source"], check=True)
        for name in names:
            print(f"== {name}", flush=True)
            python = find_python(name if name in SUPPORTED else SUPPORTED[0])
            TRIALS[name](Trial(folder / name, python, folder / "source"))
    print(f"package-check passed: {', '.join(names)}")


if __name__ == "__main__":
    main()
