"""A block that is freed in stream order when the last reference to it goes."""

import gc
from typing import Protocol

from . import _native
from ._errors import OutOfMemoryError

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2


class HasHandle(Protocol):
    @property
    def ptr(self) -> int: ...


class Block:
    address = 0

    def __init__(self, device: int, stream: HasHandle, nbytes: int) -> None:
        # Holding the stream keeps it alive for the free. Holding the function keeps that possible
        # while the interpreter takes its modules apart.
        self._stream = stream
        self._free = _native.library().gpuctx_free_async
        # The legacy stream waits for every thread's default stream, so any thread can free on it.
        self._free_on = LEGACY_STREAM if stream.ptr == PER_THREAD_STREAM else stream.ptr
        try:
            self.address = _native.allocate(device, nbytes, stream.ptr)
        except OutOfMemoryError:
            gc.collect()
            self.address = _native.allocate(device, nbytes, stream.ptr)

    def __del__(self) -> None:
        if self.address:
            self._free(self._free_on, self.address)
