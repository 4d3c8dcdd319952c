"""Batches with no training framework: NumPy arrays, and bare DLPack views."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuload._base import dtypes
from gpuload._channel.lease import Lease
from gpuload._client.frameworks.base import Framework
from gpuload._client.views import View
from gpuload._devices.cuda_memory import DeviceMemory
from gpuload._devices.host_memory import HostMemory


class NumPy(Framework):
    devices = ("cpu",)

    def wrap(self, view: View) -> Any:
        if view.dtype != "bfloat16":
            return np.asarray(view)
        view.dtype = "uint16"
        return np.asarray(view).view(self._import("ml_dtypes", for_gpu=False).bfloat16)


class DLPack(Framework):
    def wrap(self, view: View) -> Any:
        return view

    def from_host(self, array: NDArray[Any]) -> Any:
        return array

    def _copy_on_host(self, view: View) -> Any:
        source, nbytes = view._lease.memory, dtypes.nbytes(view.shape, view.dtype)
        assert isinstance(source, HostMemory)
        memory, start = HostMemory.create(nbytes, "copy"), view._address - source.address
        memory.array[:nbytes] = source.array[start : start + nbytes]
        return View(Lease(memory), 0, view.shape, view.dtype)

    def _empty(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        memory = DeviceMemory(self.context, dtypes.nbytes(shape, dtype))
        return View(Lease(memory), 0, shape, dtype), memory.address
