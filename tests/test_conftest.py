"""A test that cannot run fails the suite, except where a GPU machine is excused."""

import os
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = [pytest.mark.standin, pytest.mark.slow]

WITHOUT_LMDB = "import sys, pytest; sys.modules['lmdb'] = None\ndef test_other(): pass\n"
SUITE = ["-m", "pytest", "-q", "-c", ROOT / "pyproject.toml", "-p", "conftest"]


@pytest.mark.parametrize(
    ("code", "fails_on_a_gpu_too"),
    [
        ("@pytest.mark.needs('lmdb')\ndef test(): pass", False),
        ("@pytest.mark.needs('not_optional')\ndef test(): pass", True),
        ("@pytest.mark.skipif(True, reason='no libjpeg')\ndef test(): pass", False),
        ("def test(): pytest.skip()", True),
        ("pytest.importorskip('not_optional')", True),
    ],
    ids=["optional package", "other package", "libjpeg", "skipped test", "skipped file"],
)
def test_what_cannot_run(tmp_path, code, fails_on_a_gpu_too):
    (path := tmp_path / "test_it.py").write_text(WITHOUT_LMDB + code)
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    for options, fails in (([], True), (["--real-gpu"], fails_on_a_gpu_too)):
        command = [sys.executable, *SUITE, "-p", "no:cacheprovider", *options, path]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        refused = "skipping is forbidden" in result.stdout or "not installed" in result.stdout
        assert (result.returncode != 0, refused) == (fails, fails), result.stdout + result.stderr
