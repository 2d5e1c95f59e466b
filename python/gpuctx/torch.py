"""PyTorch on the pool: as its global allocator, or under a `torch.cuda.MemPool`."""

from __future__ import annotations

import ctypes
import functools
import os
import warnings
from pathlib import Path

import torch
import torch.cuda.nccl

from . import _api, _loader, _native, _nccl, _torch_build, _torch_sharing
from ._build_cache import BuildError
from ._errors import Error

__all__ = ["current_stream", "install", "mem_pool"]

_OLDEST_FOR_CXX = "2.11"
_TOO_LATE = (
    "PyTorch already has an allocator at work: call gpuctx.torch.install() before its "
    "first use of CUDA, or use gpuctx.torch.mem_pool()"
)
_WITHOUT_CXX = (
    "gpuctx could not build its allocator for PyTorch: {}. Tensors are in the pool, but these will "
    "not work: memory statistics and snapshots, the profiler's memory events, cudnn.benchmark, "
    "from_pretrained(device_map=...), set_per_process_memory_fraction, MemPool, sharing tensors "
    "between processes, and torch.compile's reduce-overhead mode. Graphs will not share a pool, and "
    "an ExternalStream must outlive its tensors."
)


def _load_cxx_allocator() -> ctypes.CDLL:
    if torch.__version__ < f"{_OLDEST_FOR_CXX}.0a0":
        raise BuildError(f"that needs PyTorch {_OLDEST_FOR_CXX} or later")
    major = torch.version.cuda.split(".")[0]
    build = f"{torch.__version__} {torch.version.git_version} {torch.version.cuda}"
    return _torch_build.allocator_library(
        Path(torch.__file__).parent, build, major, lambda path: ctypes.CDLL(path, mode=os.RTLD_NOW)
    )


def _install_hooks(c10: ctypes.CDLL) -> torch.cuda.CUDAPluggableAllocator:
    hooks = _native.hooks()
    hooks.gx_throw_prepare.restype = ctypes.c_bool
    if not hooks.gx_throw_prepare(ctypes.c_void_p(c10._handle)):
        raise Error("this PyTorch is not built with libstdc++, so gpuctx cannot serve it")
    allocator = torch.cuda.CUDAPluggableAllocator(hooks._name, "gx_torch_alloc", "gx_torch_free")
    inner = allocator.allocator()
    inner.set_record_stream_fn(_native.address_of("gx_torch_record_stream"))
    inner.set_reset_fn(_native.address_of("gx_torch_empty_cache"))
    inner.set_memory_fraction_fn(_native.address_of("gx_torch_set_memory_fraction"))
    try:
        torch.cuda.change_current_allocator(allocator)
    except RuntimeError as error:
        raise Error(_TOO_LATE) from error
    return allocator


# Both allocators are cached because PyTorch may call them for as long as the process lives.
@functools.cache
def _global_allocator() -> ctypes.CDLL | torch.cuda.CUDAPluggableAllocator:
    c10 = _loader.already_loaded("libc10_cuda.so")
    if not c10:
        raise Error("this PyTorch is not built with CUDA, so gpuctx cannot serve it")
    if torch.cuda.is_initialized():
        raise Error(_TOO_LATE)
    _native.hooks()
    try:
        allocator = _load_cxx_allocator()
    except BuildError as error:
        warnings.warn(_WITHOUT_CXX.format(error), RuntimeWarning, stacklevel=3)
        return _install_hooks(c10)
    allocator.gx_torch_install.restype = ctypes.c_bool
    if not allocator.gx_torch_install():
        raise Error(_TOO_LATE)
    return allocator


@functools.cache
def _pool_allocator() -> torch.cuda.CUDAPluggableAllocator:
    return torch.cuda.CUDAPluggableAllocator(
        _native.hooks()._name, "gpuctx_torch_pool_alloc", "gx_torch_pool_free"
    )


def _serve_other_processes() -> None:
    _torch_sharing.enable()
    if hasattr(torch._C, "_nccl_version"):
        _nccl.guard_captures(torch.cuda.nccl.version()[:2])


def install() -> None:
    """Makes the pool serve CUDA tensors. Call it before PyTorch's first use of CUDA. The first call
    on a machine compiles the allocator, which takes some seconds. It does not start CUDA, so the
    process may still fork.

    In a snapshot each tensor is a segment, and the pool's free memory one more. `empty_cache()`
    waits for the work on freed tensors, and keeps the pieces that live blocks touch. Without the C++
    allocator, a PyTorch with the pre-C++11 string ABI reports out-of-memory as a `RuntimeError`.
    """
    _api.require_cuda("PyTorch")
    _global_allocator()
    _serve_other_processes()


def mem_pool() -> torch.cuda.MemPool:
    """A pool for `torch.cuda.use_mem_pool` or a graph's `pool=`, on the current device. PyTorch's
    own allocator is in charge of it, and takes its segments from ours."""
    _api.require_cuda("PyTorch")
    if not hasattr(torch.cuda, "MemPool"):
        raise Error(f"PyTorch {torch.__version__} has no MemPool: use gpuctx.torch.install()")
    has_cxx = _global_allocator.cache_info().currsize and isinstance(
        _global_allocator(), ctypes.CDLL
    )
    if not has_cxx and torch.cuda.get_allocator_backend() != "native":
        raise Error("a MemPool needs PyTorch's native allocator, or gpuctx's C++ allocator")
    # PyTorch would report a bad option or a missing driver as out-of-memory.
    _api.device_count()
    torch.cuda.init()
    _serve_other_processes()
    return torch.cuda.MemPool(_pool_allocator().allocator())


def current_stream() -> torch.cuda.ExternalStream:
    """The exec stream of this thread's context, for `torch.cuda.stream`."""
    stream = _api.current_stream()
    return torch.cuda.ExternalStream(stream.handle, device=stream.device)
