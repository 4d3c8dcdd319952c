"""Build PyCUDA, which has no wheel, on a machine without the CUDA toolkit.

Usage: python build_pycuda.py FILE, beside cuda.h and libcuda.so. FILE gets the wheel's path.
The wheel records only the name libcuda.so.1, so it also works with a real driver.
"""

import hashlib
import os
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from pathlib import Path

VERSION = "2026.1"

# The runtime wheel has no cudaProfiler.h, and PyCUDA needs only this much of it.
PROFILER_HEADER = """
#include <cuda.h>
typedef enum { CU_OUT_KEY_VALUE_PAIR, CU_OUT_CSV } CUoutput_mode;
extern "C" CUresult cuProfilerInitialize(const char*, const char*, CUoutput_mode);
extern "C" CUresult cuProfilerStart();
extern "C" CUresult cuProfilerStop();
"""


def pip(*arguments):
    command = ["nice", sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*command, *map(str, arguments)], check=True)


def cache_folder(driver_folder):
    """One folder for each Python ABI and each cuda.h, which decides the symbols that it links."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    header = hashlib.sha256((driver_folder / "cuda.h").read_bytes()).hexdigest()[:12]
    return root / "gpuload-test" / f"pycuda-{VERSION}-{sysconfig.get_config_var('SOABI')}-{header}"


def unpack_source(scratch):
    pip("download", "--no-deps", "--no-binary=pycuda", "--dest", scratch, f"pycuda=={VERSION}")
    with tarfile.open(next(scratch.glob("pycuda-*.tar.gz"))) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(scratch)
    return scratch / f"pycuda-{VERSION}"


def configure(source, driver_folder):
    (source / "src" / "cpp" / "cudaProfiler.h").write_text(PROFILER_HEADER)
    settings = {
        "CUDA_ROOT": str(driver_folder),
        "CUDA_INC_DIR": [str(driver_folder)],
        "CUDADRV_LIB_DIR": [str(driver_folder)],
        "CUDA_ENABLE_CURAND": False,
        # Optimising Boost.Python takes most of the build, and tests do not need the speed.
        "CXXFLAGS": ["-O0", "-g0", "-w"],
        "LDFLAGS": ["-s"],
    }
    lines = [f"{name} = {value!r}\n" for name, value in settings.items()]
    (source / "siteconf.py").write_text("".join(lines))


def build_wheel(driver_folder, cache):
    print(f"Building PyCUDA {VERSION} into {cache}: this takes a few minutes, once.", flush=True)
    cache.mkdir(parents=True, exist_ok=True)
    # Building beside the cache lets the wheel appear there whole or not at all.
    with tempfile.TemporaryDirectory(dir=cache) as name:
        scratch = Path(name)
        source = unpack_source(scratch)
        configure(source, driver_folder)
        pip("wheel", "--no-deps", "--wheel-dir", scratch, source)
        wheel = next(scratch.glob("pycuda-*.whl"))
        return wheel.replace(cache / wheel.name)


def main():
    driver_folder = Path(sys.argv[1]).resolve().parent
    cache = cache_folder(driver_folder)
    wheel = next(cache.glob("pycuda-*.whl"), None) or build_wheel(driver_folder, cache)
    Path(sys.argv[1]).write_text(str(wheel))


if __name__ == "__main__":
    main()
