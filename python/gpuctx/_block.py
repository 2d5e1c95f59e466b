"""CuPy's blocks, which are freed in stream order when the last reference to them goes."""

import ctypes
import gc
from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import OutOfMemoryError

_LAST_DEFAULT_STREAM = 2  # cudaStreamPerThread
_AT_LIMIT = 1  # GPUCTX_NOT_READY


def insist(allocate: Callable[[], int]) -> int:
    """Allocates, and before it gives up collects the garbage."""
    try:
        return allocate()
    except OutOfMemoryError:
        gc.collect()
    return allocate()


class Lease:
    """A reference to a `gx_lease`, of native/leases.h."""

    address = 0

    def __init__(self, stream: int, lasting: bool) -> None:
        # Holding the function keeps it callable while the interpreter takes its modules apart.
        self._drop = _native.hooks().gx_lease_drop
        address = ctypes.c_void_p()
        _native.check(_native.hooks().gx_lease_begin(stream, lasting, address))
        self.address = address.value or 0

    def __del__(self) -> None:
        if self.address:
            self._drop(self.address)


def lease_of(stream: Any, lasting: bool = False) -> Lease:
    """For an object with the handle in `ptr`, which keeps the lease from then on. That of a
    default stream is the primary context's."""
    lease: Lease | None = getattr(stream, "_gpuctx_lease", None)
    if lease is None:
        lasting |= stream.ptr <= _LAST_DEFAULT_STREAM
        lease = vars(stream).setdefault("_gpuctx_lease", Lease(stream.ptr, lasting))
    return lease


class Block:
    address = 0

    def __init__(self, device: int, stream: Any, nbytes: int) -> None:
        is_green = _native.hooks().gx_green_id(stream.ptr)
        lease = Lease(stream.ptr, lasting=False) if is_green else lease_of(stream)
        self._lease = lease.address
        self._device = device
        self._free = _native.hooks().gx_cupy_free
        self.address = insist(lambda: self._allocate(nbytes))

    def _allocate(self, nbytes: int) -> int:
        address, malloc = ctypes.c_void_p(), _native.hooks().gx_cupy_malloc
        status = malloc(self._lease, self._device, _native.size(nbytes), address)
        if status == _AT_LIMIT:
            raise OutOfMemoryError("the limit of CuPy's pool is reached", "GPUCTX_ERR_NO_MEMORY")
        _native.check(status)
        return address.value or 0

    def __del__(self) -> None:
        if self.address:
            self._free(self._lease, self.address, self._device)
