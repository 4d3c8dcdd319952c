"""Inputs, oracles and helpers that the tests share."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
AWKWARD = ROOT / "tests" / "data" / "awkward"


def on_real_gpu():
    return "GPULOAD_TEST_REAL_GPU" in os.environ
