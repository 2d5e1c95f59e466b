"""CuPy on the pool."""

import functools

import cupy
from cupy.cuda import get_current_stream, runtime

from . import _api, _cupy_hooks, _cupy_pools, _cupy_streams, _driver, _native
from ._block import Block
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


_pool = _cupy_pools.DevicePool(allocator)
_pinned_pool = _cupy_pools.PinnedPool()


def _allocate_slowly(stream: cupy.cuda.Stream, nbytes: int) -> cupy.cuda.MemoryPointer:
    """This way lets go of the interpreter's lock, and can raise."""
    device, limit = runtime.getDevice(), _pool.get_limit()
    try:
        block = _cupy_hooks.allocate(device, nbytes, lambda: Block(device, stream, nbytes))
    except OutOfMemoryError as error:
        raise cupy.cuda.memory.OutOfMemoryError(nbytes, _pool.total_bytes(), limit) from error
    if limit:
        _pool.trim_to(limit)
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(block.address, nbytes, block, device), 0)


def _lease(stream: cupy.cuda.Stream) -> None:
    _prepare()
    lease = _cupy_streams.lease(stream)
    hooks = map(_native.address_of, ("gx_cupy_take_cached", "gx_cupy_free"))
    take_cached = cupy.cuda.CFunctionAllocator(lease.address, *hooks, lease).malloc
    # Under `debug` a free waits for its stream, where a Python callback may be queued.
    debugging = _api.get_option("debug") != "off"
    stream._gpuctx_take_cached = (lambda _: take_cached(0)) if debugging else take_cached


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
    _cupy_streams.watch()
    _cupy_hooks.watch()
    _explain_ipc_refusals()


def install() -> None:
    """Makes the pool serve CuPy's arrays and pinned memory from now on, and stand for its default
    pools. To follow streams and memory hooks, it wraps a stream's `__del__`, `begin_capture` and
    `end_capture`, and a hook's `__enter__` and `__exit__`. The two `alloc` hooks are called after the
    pool has grown."""
    _prepare()
    cupy.cuda.set_allocator(allocator)
    cupy.cuda.set_pinned_memory_allocator(_pinned_pool.malloc)
    cupy._default_memory_pool, cupy._default_pinned_memory_pool = _pool, _pinned_pool


def current_stream() -> cupy.cuda.Stream:
    """The exec stream of this thread's context, for a `with` block."""
    stream = _api.current_stream()
    if hasattr(cupy.cuda.Stream, "from_external"):
        return cupy.cuda.Stream.from_external(stream)
    return cupy.cuda.ExternalStream(stream.handle, stream.device)
