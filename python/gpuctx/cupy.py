"""CuPy on the pool."""

import contextlib
import functools
from typing import Any

import cupy
from cupy.cuda import get_current_stream, runtime

from . import _api, _driver, _native
from ._block import Block, lease_of
from ._errors import Error, OutOfMemoryError

__all__ = ["allocator", "current_stream", "install"]


def allocator(nbytes: int) -> cupy.cuda.MemoryPointer:
    """Allocates on CuPy's current stream, where the block is freed too. For
    `cupy.cuda.using_allocator`."""
    stream = get_current_stream()
    try:
        pointer = stream._gpuctx_take_cached(nbytes)
    except AttributeError:
        _lease(stream)
        pointer = stream._gpuctx_take_cached(nbytes)
    return pointer if pointer.ptr else _allocate_slowly(stream, nbytes)


def _allocate_slowly(stream: cupy.cuda.Stream, nbytes: int) -> cupy.cuda.MemoryPointer:
    """This way lets go of the interpreter's lock, and can raise."""
    device = runtime.getDevice()
    try:
        block = Block(device, stream, nbytes)
    except OutOfMemoryError as error:
        raise cupy.cuda.memory.OutOfMemoryError(nbytes, _api.stats(device).held_bytes) from error
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.address, nbytes, block, device), 0)


def _is_cupys_own(stream: cupy.cuda.Stream) -> bool:
    return (
        isinstance(stream, cupy.cuda.Stream)
        and getattr(stream, "_foreign_stream_ref", None) is None
    )


def _lease(stream: cupy.cuda.Stream) -> None:
    _prepare()
    lease = lease_of(stream, lasting=_is_cupys_own(stream))
    hooks = map(_native.address_of, ("gx_lease_take_cached", "gx_lease_free"))
    stream._gpuctx_take_cached = cupy.cuda.CFunctionAllocator(lease.address, *hooks, lease).malloc


def _watch_stream_ends() -> None:
    """Only its own `__del__` comes before a stream's end on every path. Arrays cannot keep it alive
    in a garbage cycle, and weak references fire too late outside one."""
    destroy, revoke = cupy.cuda.Stream.__del__, _native.hooks().gx_lease_revoke

    def revoke_and_destroy(stream: cupy.cuda.Stream, is_own: Any = _is_cupys_own) -> None:
        if hasattr(stream, "_gpuctx_lease") and is_own(stream) and revoke(stream.ptr):
            # It was abandoned in a capture, which destroying it would end too.
            with contextlib.suppress(runtime.CUDARuntimeError):
                runtime.graphDestroy(runtime.streamEndCapture(stream.ptr))
            if revoke(stream.ptr):
                return
        destroy(stream)

    cupy.cuda.Stream.__del__ = revoke_and_destroy


def _explain_ipc_refusals() -> None:
    get_handle = runtime.ipcGetMemHandle

    @functools.wraps(get_handle)
    def get_handle_or_explain(address: int) -> bytes:
        if _driver.is_mapped(address):
            raise Error(
                "gpuctx keeps arrays in mapped memory, for which CUDA has no such handle: make this "
                "array under `cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc)`"
            )
        return bytes(get_handle(address))

    runtime.ipcGetMemHandle = get_handle_or_explain


@functools.cache
def _prepare() -> None:
    _api.require_cuda("CuPy")
    _watch_stream_ends()
    _explain_ipc_refusals()


def install() -> None:
    """Makes the pool serve CuPy's arrays from now on."""
    _prepare()
    cupy.cuda.set_allocator(allocator)


def current_stream() -> cupy.cuda.Stream:
    """The exec stream of this thread's context, for a `with` block."""
    stream = _api.current_stream()
    if hasattr(cupy.cuda.Stream, "from_external"):
        return cupy.cuda.Stream.from_external(stream)
    return cupy.cuda.ExternalStream(stream.handle, stream.device)
