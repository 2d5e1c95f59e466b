"""CuPy on the pool."""

import cupy

from . import _api
from ._block import Block
from ._errors import OutOfMemoryError

__all__ = ["allocator", "current_stream", "install"]


def allocator(nbytes: int) -> cupy.cuda.MemoryPointer:
    """Allocates on CuPy's current stream, where the block is freed too. For
    `cupy.cuda.using_allocator`."""
    _api.require_cuda("CuPy")
    return _allocate(nbytes)


def _allocate(nbytes: int) -> cupy.cuda.MemoryPointer:
    device = cupy.cuda.runtime.getDevice()
    try:
        block = Block(device, cupy.cuda.get_current_stream(), nbytes)
    except OutOfMemoryError as error:
        raise cupy.cuda.memory.OutOfMemoryError(nbytes, _api.stats(device).held_bytes) from error
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.address, nbytes, block, device), 0)


def install() -> None:
    """Makes the pool serve CuPy's arrays from now on."""
    _api.require_cuda("CuPy")
    cupy.cuda.set_allocator(_allocate)


def current_stream() -> cupy.cuda.Stream:
    """The exec stream of this thread's context, for a `with` block."""
    stream = _api.current_stream()
    if hasattr(cupy.cuda.Stream, "from_external"):
        return cupy.cuda.Stream.from_external(stream)
    return cupy.cuda.ExternalStream(stream.handle, stream.device)
