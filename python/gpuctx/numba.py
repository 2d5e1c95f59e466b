"""Numba on the pool. `NUMBA_CUDA_MEMORY_MANAGER=gpuctx.numba` does what `install` does."""

import ctypes
import weakref
from typing import Any, NoReturn

from numba import cuda
from numba.cuda.cudadrv.devicearray import DeviceNDArrayBase
from numba.cuda.cudadrv.driver import AutoFreePointer, IpcHandle, driver

from . import _api, _mapping, _native, _sharing
from ._block import insist
from ._errors import Error, OutOfMemoryError

__all__ = ["MemoryManager", "current_stream", "install"]

# Numba lets a fifth of this wait to be freed. Those bytes are lost to the pool's other users.
_DEFERRAL_BASE = 256 << 20


class _Memory(AutoFreePointer):
    """A block of the pool, among Numba's pinned and managed allocations."""


class _SizeOfData:
    """Without it Numba asks the driver for an array's size, and gets that of its whole piece."""

    def __get__(self, array: Any, owner: type | None = None) -> int | None:
        return getattr(getattr(array, "gpu_data", None), "_cuda_memsize_", None)


class _IpcHandle(IpcHandle):
    """For an array in mapped memory. It can be pickled, and opened under any memory manager."""

    def __init__(self, base: Any, offer: _sharing.Offer, size: int, source_info: Any) -> None:
        self.base, self.size, self.source_info, self.offset = base, size, source_info, 0
        self._offer = offer
        self._mapping: _mapping.Mapping | None = None

    @property
    def handle(self) -> NoReturn:
        raise Error(
            "gpuctx keeps arrays in mapped memory, for which CUDA has no handle of plain bytes: "
            "pickle the whole IPC handle, or set GPUCTX_BACKING=slabs"
        )

    def open(self, context: Any) -> cuda.MemoryPointer:
        if self.base is not None:
            raise ValueError("an IPC handle cannot be opened in the process that made it")
        if self._mapping:
            raise ValueError("the IPC handle is open already")
        self._mapping = _mapping.Mapping(self._offer, int(context.device.id))
        pointer = ctypes.c_void_p(self._mapping.address)
        return cuda.MemoryPointer(weakref.proxy(context), pointer, self.size, owner=self)

    open_direct = open_staged = open

    def close(self) -> None:
        if not self._mapping:
            raise ValueError("the IPC handle is not open")
        self._mapping.close()
        self._mapping = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _IpcHandle, (None, self._offer, self.size, self.source_info)


def _owner_of(memory: cuda.MemoryPointer) -> int:
    """For an offer. That of memory which Numba only wraps ends with what it wraps."""
    if isinstance(memory.owner, _Memory):
        return int(memory.owner.device_pointer)
    root = memory.owner if type(memory.owner).__weakrefoffset__ else memory
    weakref.finalize(root, _native.hooks().gx_offer_withdraw, id(root)).atexit = False
    return id(root)


class MemoryManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):
    """Numba names no streams. So a block is idle when it is handed out, and frees go through
    Numba's own queue and then wait for the device, as its `cuMemFree` does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.deallocations.memory_capacity = _DEFERRAL_BASE

    @property
    def interface_version(self) -> int:
        return 1

    def initialize(self) -> None:
        _api.require_cuda("Numba")
        DeviceNDArrayBase._cuda_memsize_ = _SizeOfData()

    def memalloc(self, size: int) -> cuda.MemoryPointer:
        device = int(self.context.device.id)
        allocations, deallocations, hooks = self.allocations, self.deallocations, _native.hooks()

        def allocate() -> int:
            """Numba takes no null pointer."""
            try:
                return _native.allocate(device, size or 1)
            except OutOfMemoryError:
                deallocations.clear()
                return _native.allocate(device, size or 1)

        def free(block: int) -> None:
            hooks.gx_offer_withdraw(block)
            hooks.gx_free_after_device(device, block)

        def release() -> None:
            del allocations[address]
            deallocations.add_item(free, address, size)

        address = insist(allocate)
        context, pointer = weakref.proxy(self.context), ctypes.c_void_p(address)
        memory = allocations[address] = _Memory(context, pointer, size, finalizer=release)
        return memory.own()

    def reset(self) -> None:
        for address, memory in list(self.allocations.items()):
            if isinstance(memory, _Memory):
                memory.refct += 1  # so that the last of its views does not free it again
                if address in self.allocations:  # a collection may have freed it
                    memory.free()
        super().reset()

    def get_memory_info(self) -> cuda.MemoryInfo:
        free, total = driver.cuMemGetInfo()
        pool = _api.stats(int(self.context.device.id))
        return cuda.MemoryInfo(free=free + pool.held_bytes - pool.live_bytes, total=total)

    def get_ipc_handle(self, memory: cuda.MemoryPointer) -> Any:
        device = self.context.device
        offer = _sharing.offer(
            _owner_of(memory), int(device.id), int(memory.device_pointer), memory.size
        )
        if offer is None:
            return super().get_ipc_handle(memory)
        return _IpcHandle(memory, offer, memory.size, device.get_device_identity())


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
