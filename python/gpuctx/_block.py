"""Blocks that are freed in stream order when the last reference to them goes."""

import ctypes
import gc
from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import OutOfMemoryError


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
    """For an object with the handle in `ptr`, which keeps the lease from then on."""
    lease: Lease | None = getattr(stream, "_gpuctx_lease", None)
    if lease is None:
        lease = vars(stream).setdefault("_gpuctx_lease", Lease(stream.ptr, lasting))
    return lease


class Block:
    address = 0

    def __init__(self, device: int, stream: Any, nbytes: int) -> None:
        self._lease = lease_of(stream).address
        self._device = device
        self._free = _native.hooks().gx_lease_free
        self.address = insist(lambda: self._allocate(nbytes))

    def _allocate(self, nbytes: int) -> int:
        address, malloc = ctypes.c_void_p(), _native.hooks().gx_lease_malloc
        _native.check(malloc(self._lease, self._device, _native.size(nbytes), address))
        return address.value or 0

    def __del__(self) -> None:
        if self.address:
            self._free(self._lease, self.address, self._device)
