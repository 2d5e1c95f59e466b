"""PyTorch on the pool: as its global allocator, or under a `torch.cuda.MemPool`."""

import ctypes
import functools

import torch

from . import _api, _loader, _native
from ._errors import Error

__all__ = ["current_stream", "install", "mem_pool"]


def _address(library: ctypes.CDLL, name: str) -> int:
    return ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0


# Both allocators are cached because PyTorch may call them for as long as the process lives.
@functools.cache
def _global_allocator() -> torch.cuda.CUDAPluggableAllocator:
    hooks = _native.hooks()
    c10 = _loader.already_loaded("libc10_cuda.so")
    hooks.gx_throw_prepare.restype = ctypes.c_bool
    if not c10 or not hooks.gx_throw_prepare(ctypes.c_void_p(c10._handle)):
        raise Error("this PyTorch is not built with CUDA and libstdc++, so gpuctx cannot serve it")
    allocator = torch.cuda.CUDAPluggableAllocator(hooks._name, "gx_torch_alloc", "gx_torch_free")
    inner = allocator.allocator()
    inner.set_record_stream_fn(_address(hooks, "gx_torch_record_stream"))
    inner.set_reset_fn(_address(hooks, "gx_torch_empty_cache"))
    inner.set_memory_fraction_fn(_address(hooks, "gx_torch_set_memory_fraction"))
    try:
        torch.cuda.change_current_allocator(allocator)
    except RuntimeError as error:
        raise Error(
            "PyTorch already has an allocator at work: call gpuctx.torch.install() before its "
            "first use of CUDA, or use gpuctx.torch.mem_pool()"
        ) from error
    return allocator


@functools.cache
def _pool_allocator() -> torch.cuda.CUDAPluggableAllocator:
    return torch.cuda.CUDAPluggableAllocator(
        _native.library()._name, "gpuctx_torch_pool_alloc", "gpuctx_torch_pool_free"
    )


def install() -> None:
    """Makes the pool serve every CUDA tensor. Call it before PyTorch's first use of CUDA."""
    _api.require_cuda("PyTorch")
    _global_allocator()


def mem_pool() -> torch.cuda.MemPool:
    """A pool for `torch.cuda.use_mem_pool` on the current device. PyTorch's own allocator stays in
    charge, and takes that pool's segments from ours."""
    _api.require_cuda("PyTorch")
    if torch.cuda.get_allocator_backend() != "native":
        raise Error(
            "a MemPool needs PyTorch's native allocator; "
            "after gpuctx.torch.install() all tensors are in the pool anyway"
        )
    # PyTorch would report a bad option or a missing driver as out-of-memory.
    _api.device_count()
    torch.cuda.init()
    return torch.cuda.MemPool(_pool_allocator().allocator())


def current_stream() -> torch.cuda.ExternalStream:
    """The exec stream of this thread's context, for `torch.cuda.stream`."""
    stream = _api.current_stream()
    return torch.cuda.ExternalStream(stream.handle, device=stream.device)
