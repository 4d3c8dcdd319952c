"""The native code under the address and undefined-behaviour sanitizers.

GPULOAD_FUZZ_ROUNDS and GPULOAD_FUZZ_SEED make the run longer, or repeat the round that failed.
GPULOAD_FUZZ_EMULATE runs the AVX-512 builds through SIMDe. Otherwise only a processor with AVX-512
runs them.
"""

import json
import os
import platform
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import ROOT, jpegs, media

from gpuload import _native

KERNELS = ROOT / "kernels"
ROUNDS = int(os.environ.get("GPULOAD_FUZZ_ROUNDS", "1500"))
SANITIZE = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
FLAGS = ["-std=c++17", "-Og", "-g1", "-ffp-contract=off", "-Wno-psabi", f"-I{KERNELS}", *SANITIZE]
PER_ISA = [
    *KERNELS.glob("*/loops.cpp"),
    KERNELS / "render/fused.cpp",
    KERNELS / "render/repaint.cpp",
]
NEED_PYTHON = [KERNELS / "module.cpp", KERNELS / "pickle/machine.cpp", *KERNELS.glob("nvdec/*.cpp")]
AVX2 = ["-mavx2", "-mf16c", "-mbmi", "-mbmi2"]
WIDE = [KERNELS / "jpeg/loops.cpp", KERNELS / "render/wide.cpp"]
ISAS = {"portable": (PER_ISA, [])}
if platform.machine() == "x86_64":
    ISAS["avx2"] = PER_ISA, AVX2
    ISAS["avx512"] = WIDE, [*AVX2, "-mavx512bw", "-mavx512vl", "-mavx512vbmi"]
if os.environ.get("GPULOAD_FUZZ_EMULATE"):
    FLAGS.append("-D__builtin_cpu_supports(feature)=true")
    ISAS["avx512"] = WIDE, [*AVX2, f"-include{Path(__file__).with_name('emulated_avx512.h')}"]


def run(*command):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def library_defines():
    def compiles(*headers):
        command = ["g++", "-E", "-xc++", *(f"-include{h}" for h in headers), os.devnull]
        return subprocess.run(command, capture_output=True).returncode == 0

    if not (_native.JPEG_LIBRARY and compiles("jpeglib.h")):
        return []
    return ["-DGPULOAD_LIBJPEG", *["-DGPULOAD_JPEGINT"] * compiles("jpegint.h")]


def build(folder):
    library = library_defines()
    flags = [*FLAGS, *library, *["-DGPULOAD_X86"] * ("avx2" in ISAS)]
    sources = {*KERNELS.rglob("*.cpp"), *Path(__file__).parent.glob("*.cpp")}
    units = [(path, []) for path in sorted(sources - {*PER_ISA, *WIDE, *NEED_PYTHON})]
    for isa, (paths, enabling) in ISAS.items():
        units += [(path, [f"-DISA={isa}", *enabling]) for path in paths]

    def compile_unit(number):
        source, own_flags = units[number]
        run("g++", *flags, *own_flags, "-c", source, "-o", folder / f"{number}.o")
        return folder / f"{number}.o"

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_unit, range(len(units))))
    run("g++", *SANITIZE, *objects, "-o", folder / "fuzz", *["-ljpeg"] * bool(library))
    return folder / "fuzz"


def write_corpus(folder):
    rng = np.random.default_rng(0)
    exif = Image.Exif()
    exif[0x112] = 1
    files = [jpegs.random_file(rng, 60, progressive=i % 12 == 0) for i in range(60)]
    files.append(jpegs.by_pillow(media.scenery(20, 20), exif=exif))
    files.append(jpegs.by_pillow(media.scenery(20, 20), keep_rgb=True))
    files.append(jpegs.encode(media.scenery(400, 20)))
    for number, file in enumerate(files):
        (folder / f"{number}.jpg").write_bytes(file)
    return sorted(folder.glob("*.jpg"))


@pytest.mark.standin
@pytest.mark.timeout(300 + ROUNDS // 10)
def test_mutated_files_and_random_plans(tmp_path):
    seed = os.environ.get("GPULOAD_FUZZ_SEED", "0")
    stats = json.loads(run(build(tmp_path), seed, ROUNDS, *write_corpus(tmp_path)).stdout)
    assert stats["plans"] == ROUNDS
    assert min(stats["taken"], stats["handed_on"]) >= ROUNDS // 2
