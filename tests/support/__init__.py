"""Inputs, oracles and helpers that the tests share."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
AWKWARD = ROOT / "tests" / "data" / "awkward"


def on_real_gpu():
    return "GPULOAD_TEST_REAL_GPU" in os.environ


# libvpx packs hidden pictures into superframes in its second pass, which PyAV cannot run. These are
# 40 frames of FFmpeg's testsrc, by `-c:v libvpx-vp9 -b:v 30k -g 24 -auto-alt-ref 1 -pass 2`.
TWO_PASS_VP9 = ROOT / "tests" / "data" / "two_pass_vp9.webm"
