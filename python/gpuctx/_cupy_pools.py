"""What stands for CuPy's default pools, so that their controls work on ours."""

from collections.abc import Callable
from typing import Any

import cupy
from cupy.cuda import runtime

from . import _api, _native
from ._errors import OutOfMemoryError

_OUT_OF_MEMORY = 2  # cudaErrorMemoryAllocation


class DevicePool(cupy.cuda.MemoryPool):
    """As in CuPy, each call is about the current device. CuPy's own pool still has the arrays from
    before, and keeps the limit, which it checks and reads from CUPY_GPU_MEMORY_LIMIT."""

    def __init__(self, allocate: Callable[[int], cupy.cuda.MemoryPointer]) -> None:
        super().__init__()
        self._allocate = allocate
        self._own = cupy.get_default_memory_pool()
        self._held_when_trimmed: dict[int, int] = {}

    def malloc(self, size: int) -> cupy.cuda.MemoryPointer:
        return self._allocate(size)

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        self._own.set_limit(size, fraction)
        self.get_limit()

    def get_limit(self) -> int:
        """Also tells the warm path."""
        limit = int(self._own.get_limit())
        _native.hooks().gx_cupy_set_limit(runtime.getDevice(), limit)
        return limit

    def _used_here(self) -> int:
        _native.hooks().gx_catch_up()
        return int(_native.hooks().gx_cupy_used_bytes(runtime.getDevice()))

    def _idle_here(self) -> int:
        pool = _api.stats(runtime.getDevice())
        return max(pool.held_bytes - pool.live_bytes, 0)

    def used_bytes(self) -> int:
        return self._used_here() + int(self._own.used_bytes())

    def free_bytes(self) -> int:
        return self._idle_here() + int(self._own.free_bytes())

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        """Free memory merges, and counts as one block."""
        return bool(self._idle_here()) + int(self._own.n_free_blocks())

    def free_all_blocks(self, stream: Any = None) -> None:
        """Blocks move between streams, so it trims the whole pool."""
        self._own.free_all_blocks()
        _native.check(_native.library().gpuctx_adapter_trim(runtime.getDevice()))

    def trim_to(self, limit: int) -> None:
        """Free memory counts towards the limit too, as in CuPy's own pool. What one trim has left
        is not worth another."""
        device = runtime.getDevice()
        pool = _api.stats(device)
        has_grown = pool.held_bytes > self._held_when_trimmed.get(device, 0)
        if has_grown and self._used_here() + pool.held_bytes - pool.live_bytes > limit:
            _api.trim(device)
            pool = _api.stats(device)
        self._held_when_trimmed[device] = pool.held_bytes


class _PinnedBlock(cupy.cuda.PinnedMemory):
    """CuPy keeps it for as long as its copies use it."""

    ptr = 0

    def __init__(self, size: int) -> None:
        hooks = _native.hooks()
        address = hooks.gx_pinned_malloc(runtime.getDevice(), _native.size(size))
        if address < 0:
            _native.check(-address)
        self.ptr, self.size, self._free = address, size, hooks.gx_pinned_free

    def __del__(self) -> None:
        if self.ptr:
            self._free(self.ptr)


class PinnedPool(cupy.cuda.PinnedMemoryPool):
    def __init__(self) -> None:
        super().__init__()
        self._own = cupy.get_default_pinned_memory_pool()

    def malloc(self, size: int) -> cupy.cuda.PinnedMemoryPointer:
        try:
            return cupy.cuda.PinnedMemoryPointer(_PinnedBlock(size), 0)
        except OutOfMemoryError as error:
            # On this one CuPy's uploads go on without pinned memory.
            raise runtime.CUDARuntimeError(_OUT_OF_MEMORY) from error

    def free_all_blocks(self) -> None:
        self._own.free_all_blocks()
        _api.trim(runtime.getDevice())

    def n_free_blocks(self) -> int:
        pool = _api.stats(runtime.getDevice())
        return (pool.pinned_held_bytes > pool.pinned_live_bytes) + int(self._own.n_free_blocks())
