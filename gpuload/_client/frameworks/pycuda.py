"""Batches as PyCUDA's `GPUArray`."""

import atexit
from typing import Any

import numpy as np

from gpuload._client.frameworks.base import Framework
from gpuload._client.slot_array import SlotArray
from gpuload._devices.cuda_driver import CudaError


class PyCuda(Framework):
    module = "pycuda"
    devices = ("cuda",)

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        driver = self._import("pycuda.driver", for_gpu=True)
        self._gpuarray = self._import("pycuda.gpuarray", for_gpu=True)
        driver.init()
        current = driver.Context.get_current()
        if current is None:
            driver.Device(gpu).retain_primary_context().push()
            atexit.register(driver.Context.pop)
        elif current.get_device() != driver.Device(gpu):
            raise CudaError(f"PyCUDA's current context is not on cuda:{gpu}; make one there first")

    def wrap(self, in_slot: SlotArray) -> Any:
        return self._gpuarray.GPUArray(
            in_slot.shape, np.dtype(in_slot.dtype), gpudata=in_slot._address, base=in_slot
        )

    def _empty(self, shape: tuple[int, ...], dtype: str) -> tuple[Any, int]:
        array = self._gpuarray.empty(shape, np.dtype(dtype))
        return array, int(array.gpudata or 0)
