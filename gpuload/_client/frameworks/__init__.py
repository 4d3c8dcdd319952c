"""Turning views of a slot, and small host arrays, into each framework's arrays."""

from gpuload._client.frameworks.bare import DLPack, NumPy
from gpuload._client.frameworks.base import Framework
from gpuload._client.frameworks.cupy import CuPy
from gpuload._client.frameworks.jax import Jax
from gpuload._client.frameworks.pycuda import PyCuda
from gpuload._client.frameworks.torch import Torch

FRAMEWORKS: dict[str, type[Framework]] = {
    "torch": Torch,
    "cupy": CuPy,
    "pycuda": PyCuda,
    "jax": Jax,
    "numpy": NumPy,
    "dlpack": DLPack,
}
