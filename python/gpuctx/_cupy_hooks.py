"""Calls CuPy's memory hooks, as its own pool does. A block's address is its `pmem_id`."""

import atexit
import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

from cupy.cuda import MemoryHook, memory_hook

from . import _api, _native
from ._block import Block

_UNIT = 512  # what CuPy rounds to

_lock = threading.Lock()
_entered: list[MemoryHook] = []  # on any thread


def _tell(event: str, **details: int) -> None:
    for hook in list(memory_hook.get_memory_hooks().values()):
        getattr(hook, event)(**details)


def _tell_of_free(is_freed: bool, device: int, nbytes: int, address: int) -> None:
    event = "free_postprocess" if is_freed else "free_preprocess"
    _tell(event, device_id=device, mem_size=nbytes, mem_ptr=address, pmem_id=address)


_observer = ctypes.CFUNCTYPE(None, ctypes.c_bool, ctypes.c_int, ctypes.c_size_t, ctypes.c_void_p)(
    _tell_of_free
)


def allocate(device: int, nbytes: int, make: Callable[[], Block]) -> Block:
    if not _entered or not memory_hook.get_memory_hooks():
        return make()
    request = {"device_id": device, "size": nbytes, "mem_size": nbytes + -nbytes % _UNIT}
    _tell("malloc_preprocess", **request)
    address, held = 0, _api.stats(device).held_bytes
    try:
        block = make()
        address = block.address
        if (growth := _api.stats(device).held_bytes - held) > 0:
            _tell("alloc_preprocess", device_id=device, mem_size=growth)
            _tell("alloc_postprocess", device_id=device, mem_size=growth, mem_ptr=address)
        return block
    finally:
        _tell("malloc_postprocess", **request, mem_ptr=address, pmem_id=address)


def _change(entering: list[MemoryHook], leaving: MemoryHook | None = None) -> None:
    with _lock:
        _entered.extend(entering)
        if leaving in _entered:
            _entered.remove(leaving)
        _native.hooks().gx_cupy_observe(_observer if _entered else None)


@functools.cache
def watch() -> None:
    """So that allocations pay nothing while there is no hook."""
    enter, leave = MemoryHook.__enter__, MemoryHook.__exit__

    @functools.wraps(enter)
    def enter_and_observe(hook: MemoryHook) -> Any:
        result = enter(hook)
        _change([hook])
        return result

    @functools.wraps(leave)
    def leave_and_observe(hook: MemoryHook, *exception: Any) -> None:
        leave(hook, *exception)
        _change([], hook)

    MemoryHook.__enter__, MemoryHook.__exit__ = enter_and_observe, leave_and_observe
    _change(list(memory_hook.get_memory_hooks().values()))
    atexit.register(_native.hooks().gx_cupy_observe, None)
