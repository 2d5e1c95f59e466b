"""cuda.core on the pool."""

from typing import Any, ClassVar

from cuda import core

from . import _api, _native
from ._block import insist
from ._errors import Error

__all__ = ["MemoryResource", "current_stream"]


class MemoryResource(core.MemoryResource):
    """The pool of one device, by default the current one. Use it as any resource, or assign it to
    `Device.memory_resource`."""

    # Streams that had a free put off until the end of their capture.
    _kept_streams: ClassVar[dict[int, core.Stream]] = {}

    def __init__(self, device: int | core.Device | None = None) -> None:
        _api.require_cuda("cuda.core")
        self._device = (
            device if isinstance(device, core.Device) else core.Device(device)
        ).device_id
        # Holding the function keeps it callable while the interpreter takes its modules apart.
        self._free = _native.hooks().gx_framework_free

    def allocate(self, size: int, stream: Any = None) -> core.Buffer:
        """A buffer in the order of `stream`, a Stream or a GraphBuilder. It is freed there too,
        unless its `close` names another."""
        stream = _as_stream(stream)
        if _native.hooks().gx_green_id(_handle(stream)):
            raise Error("gpuctx cannot follow a green context's default stream here: name a stream")
        address = insist(lambda: _native.allocate(self._device, size, _handle(stream)))
        return core.Buffer.from_handle(address, size, self, stream=stream)

    def deallocate(self, ptr: Any, size: int, stream: Any = None) -> None:
        stream = _as_stream(stream)
        if ptr and self._free(self._device, _handle(stream), int(ptr)):
            self._kept_streams[_handle(stream)] = stream

    @property
    def is_device_accessible(self) -> bool:
        return True

    @property
    def is_host_accessible(self) -> bool:
        return False

    @property
    def device_id(self) -> int:
        return int(self._device)


def _as_stream(stream: Any) -> core.Stream:
    return core.LEGACY_DEFAULT_STREAM if stream is None else getattr(stream, "stream", stream)


def _handle(stream: core.Stream) -> int:
    return int(stream.__cuda_stream__()[1])


def current_stream() -> core.Stream:
    """The exec stream of this thread's context."""
    return core.Stream.from_handle(_api.current_stream().handle)
