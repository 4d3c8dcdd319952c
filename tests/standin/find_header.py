"""Print the path of cuda.h: the nvidia-cuda-runtime wheel's, or else the toolkit's."""

import os
import sys
from pathlib import Path


def candidates():
    for folder in sys.path:
        yield from sorted(Path(folder).glob("nvidia/*/include/cuda.h"))
    for toolkit in filter(None, [os.environ.get("CUDA_HOME"), "/usr/local/cuda"]):
        yield from Path(toolkit).glob("include/cuda.h")


if __name__ == "__main__":
    header = next(candidates(), None)
    if header is None:
        sys.exit("cuda.h not found: install nvidia-cuda-runtime, or set CUDA_HOME to a toolkit.")
    print(header)
