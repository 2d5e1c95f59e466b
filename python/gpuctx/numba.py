"""Numba on the pool. `NUMBA_CUDA_MEMORY_MANAGER=gpuctx.numba` does what `install` does."""

import ctypes
import functools
import weakref
from typing import Any

from numba import cuda
from numba.cuda.cudadrv.driver import driver

from . import _api, _native
from ._errors import Error, OutOfMemoryError

__all__ = ["MemoryManager", "current_stream", "install"]

# Numba lets a fifth of this wait to be freed. Those bytes are lost to the pool's other users.
_DEFERRAL_BASE = 256 << 20


class MemoryManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):
    """Numba names no streams. So a block is idle when it is handed out, and frees go through
    Numba's own queue and then wait for the device, as its `cuMemFree` does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.deallocations.memory_capacity = _DEFERRAL_BASE
        self._live: weakref.WeakSet[cuda.MemoryPointer] = weakref.WeakSet()

    @property
    def interface_version(self) -> int:
        return 1

    def initialize(self) -> None:
        _api.require_cuda("Numba")

    def memalloc(self, size: int) -> cuda.MemoryPointer:
        device = int(self.context.device.id)
        try:
            address = _native.allocate(device, size)
        except OutOfMemoryError:
            self.deallocations.clear()
            address = _native.allocate(device, size)

        def free(block: int) -> None:
            _native.library().gpuctx_adapter_free(device, block)

        memory = cuda.MemoryPointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(address),
            size,
            finalizer=functools.partial(self.deallocations.add_item, free, address, size),
        )
        self._live.add(memory)
        return memory

    def reset(self) -> None:
        while self._live:
            self._live.pop().free()
        super().reset()

    def get_memory_info(self) -> cuda.MemoryInfo:
        free, total = driver.cuMemGetInfo()
        pool = _api.stats(int(self.context.device.id))
        return cuda.MemoryInfo(free=free + pool.held_bytes - pool.live_bytes, total=total)

    def get_ipc_handle(self, memory: cuda.MemoryPointer) -> Any:
        if _api.get_option("backing") != "slabs":
            raise Error("IPC handles need GPUCTX_BACKING=slabs")
        return super().get_ipc_handle(memory)


_numba_memory_manager = MemoryManager


def install() -> None:
    """Makes the pool serve Numba's device arrays. Call it before Numba's first use of a GPU."""
    _api.require_cuda("Numba")
    for device in driver.devices.values():
        context = device.primary_context
        if context is not None and not isinstance(context.memory_manager, MemoryManager):
            raise Error("Numba already has a context: call gpuctx.numba.install() before using it")
    cuda.set_memory_manager(MemoryManager)


def current_stream() -> "cuda.cudadrv.driver.Stream":
    """The exec stream of this thread's context, for launches and copies."""
    return cuda.external_stream(_api.current_stream().handle)
