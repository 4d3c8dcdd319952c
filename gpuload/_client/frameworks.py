"""Turning views of a slot, and small host arrays, into each framework's arrays."""

import abc
import atexit
import importlib
import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gpuload._base import dtypes
from gpuload._base.errors import LoaderError
from gpuload._channel.lease import Lease, StreamRef
from gpuload._client.views import View
from gpuload._devices.cuda_driver import LEGACY_STREAM, CudaError
from gpuload._devices.cuda_memory import DeviceMemory
from gpuload._devices.host_memory import HostMemory


class Framework(abc.ABC):
    """Arrays on GPU `gpu`, or on the host if it is None. Raises `CudaError` if it cannot."""

    module: ClassVar[str] = "numpy"
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")
    always_copies: ClassVar[bool] = False

    def __init__(self, gpu: int | None) -> None:
        self.gpu = gpu

    @abc.abstractmethod
    def wrap(self, view: View) -> Any:
        """An array over the slot that keeps `view`'s lease alive."""

    def copy(self, view: View) -> Any:
        return self.wrap(view).copy()

    def from_host(self, array: NDArray[Any]) -> Any:
        return array

    def current_stream(self) -> StreamRef:
        return LEGACY_STREAM, None

    def _import(self, name: str) -> Any:
        try:
            return importlib.import_module(name)
        except ImportError as error:
            kind = LoaderError if self.gpu is None else CudaError
            raise kind(
                f"{self.module} cannot be imported ({error}); install it, or set framework="
            ) from None


class NumPy(Framework):
    devices = ("cpu",)

    def wrap(self, view: View) -> Any:
        if view.dtype != "bfloat16":
            return np.asarray(view)
        view.dtype = "uint16"
        return np.asarray(view).view(self._import("ml_dtypes").bfloat16)


class DLPack(Framework):
    def wrap(self, view: View) -> Any:
        return view

    def copy(self, view: View) -> Any:
        nbytes = math.prod(view.shape) * dtypes.storage(view.dtype).itemsize
        source = view._lease.memory
        memory: HostMemory | DeviceMemory
        if isinstance(source, HostMemory):
            memory, start = HostMemory.create(nbytes, "copy"), view._address - source.address
            memory.array[:nbytes] = source.array[start : start + nbytes]
        else:
            memory = DeviceMemory(source.context, nbytes)
            source.context.call(
                "cuMemcpyDtoDAsync", memory.address, view._address, nbytes, LEGACY_STREAM
            )
            source.context.call("cuStreamSynchronize", LEGACY_STREAM)
        return View(Lease(memory), 0, view.shape, view.dtype)


class Torch(Framework):
    module = "torch"

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        self._torch = self._import("torch")
        if gpu is not None and not self._torch.cuda.is_available():
            raise CudaError(
                f"torch {self._torch.__version__} cannot use CUDA; install a CUDA build"
            )

    def wrap(self, view: View) -> Any:
        return self._torch.from_dlpack(view)

    def copy(self, view: View) -> Any:
        return self.wrap(view).clone()

    def from_host(self, array: NDArray[Any]) -> Any:
        tensor = self._torch.from_numpy(array)
        if self.gpu is None:
            return tensor
        # From pageable memory the copy would wait for everything queued on the trainer's stream.
        with self._torch.cuda.device(self.gpu):
            return tensor.pin_memory().to(f"cuda:{self.gpu}", non_blocking=True)

    def current_stream(self) -> StreamRef:
        stream = self._torch.cuda.current_stream(self.gpu)
        return stream.cuda_stream, stream


class CuPy(Framework):
    module = "cupy"
    devices = ("cuda",)

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        self._cupy = self._import("cupy")
        if not self._cupy.cuda.is_available():
            raise CudaError(
                "CuPy cannot use the GPU; install the CuPy built for this driver's CUDA"
            )

    def wrap(self, view: View) -> Any:
        with self._cupy.cuda.Device(self.gpu):
            return self._cupy.from_dlpack(view)

    def copy(self, view: View) -> Any:
        with self._cupy.cuda.Device(self.gpu):
            return super().copy(view)

    def from_host(self, array: NDArray[Any]) -> Any:
        with self._cupy.cuda.Device(self.gpu):
            return self._cupy.asarray(array)

    def current_stream(self) -> StreamRef:
        stream = self._cupy.cuda.get_current_stream(self.gpu)
        return stream.ptr, stream


class PyCuda(Framework):
    module = "pycuda"
    devices = ("cuda",)

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        driver = self._import("pycuda.driver")
        self._gpuarray = self._import("pycuda.gpuarray")
        driver.init()
        current = driver.Context.get_current()
        if current is None:
            driver.Device(gpu).retain_primary_context().push()
            atexit.register(driver.Context.pop)
        elif current.get_device() != driver.Device(gpu):
            raise CudaError(f"PyCUDA's current context is not on cuda:{gpu}; make one there first")

    def wrap(self, view: View) -> Any:
        return self._gpuarray.GPUArray(
            view.shape, np.dtype(view.dtype), gpudata=view._address, base=view
        )

    def from_host(self, array: NDArray[Any]) -> Any:
        return self._gpuarray.to_gpu(array)


class Jax(Framework):
    """JAX may drop a buffer while its last use is only queued, so it never gets the slot itself."""

    module = "jax"
    always_copies = True

    def __init__(self, gpu: int | None) -> None:
        super().__init__(gpu)
        self._jax = self._import("jax")
        try:
            devices = self._jax.local_devices(backend="cpu" if gpu is None else "gpu")
            self._device = next(d for d in devices if gpu in (None, d.local_hardware_id))
        except (RuntimeError, StopIteration):
            raise CudaError(f"JAX cannot use cuda:{gpu}; install its CUDA plugin") from None

    def wrap(self, view: View) -> Any:
        return self._jax.dlpack.from_dlpack(view)

    def copy(self, view: View) -> Any:
        return self._jax.numpy.array(self.wrap(view), copy=True).block_until_ready()

    def from_host(self, array: NDArray[Any]) -> Any:
        return self._jax.device_put(array, self._device)


FRAMEWORKS: dict[str, type[Framework]] = {
    "torch": Torch,
    "cupy": CuPy,
    "pycuda": PyCuda,
    "jax": Jax,
    "numpy": NumPy,
    "dlpack": DLPack,
}
