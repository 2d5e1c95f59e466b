"""A block that is freed in stream order when the last reference to it goes."""

import gc
from typing import ClassVar, Protocol

from . import _native
from ._errors import OutOfMemoryError


class HasHandle(Protocol):
    @property
    def ptr(self) -> int: ...


class Block:
    address = 0
    # Streams that had a free put off until the end of their capture.
    _kept_streams: ClassVar[dict[int, HasHandle]] = {}

    def __init__(self, device: int, stream: HasHandle, nbytes: int) -> None:
        # Holding the stream keeps it alive for the free. Holding the function keeps that possible
        # while the interpreter takes its modules apart.
        self._stream = stream
        self._device = device
        self._free = _native.hooks().gx_framework_free
        try:
            self.address = _native.allocate(device, nbytes, stream.ptr)
        except OutOfMemoryError:
            gc.collect()
            self.address = _native.allocate(device, nbytes, stream.ptr)

    def __del__(self) -> None:
        if self.address and self._free(self._device, self._stream.ptr, self.address):
            self._kept_streams[self._stream.ptr] = self._stream
