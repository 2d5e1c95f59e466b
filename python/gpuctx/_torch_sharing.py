"""Lets torch.multiprocessing send tensors that lie in mapped memory.

PyTorch still counts the receivers and orders their streams. Only the memory's handle is ours. The
receiver may use any allocator: unpickling the handle imports this module there.
"""

import contextlib
import functools
import pickle
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from . import _driver, _mapping, _sharing
from ._errors import Error

MARK = b"gpuctx"  # what the C++ allocator gives for a block of the pool


class Handle(bytes):
    """The mark, and a pickled offer."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrived, (bytes(self),)


def _arrived(data: bytes) -> Handle:
    enable()
    return Handle(data)


class _Received:
    """Owns the mapping, for as long as a storage refers to it."""

    def __init__(self, mapping: _mapping.Mapping, nbytes: int) -> None:
        self.__cuda_array_interface__ = {
            "version": 2,
            "shape": (nbytes,),
            "typestr": "|u1",
            "data": (mapping.address, False),
        }


@contextlib.contextmanager
def _naming_the_hooks() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if "CUDAPluggableAllocator" not in str(error):
            raise
        raise Error(
            "gpuctx needs its C++ allocator to share tensors between processes: "
            "see the warning from gpuctx.torch.install()"
        ) from error


def _share(storage: torch.UntypedStorage) -> tuple[Any, ...]:
    address, nbytes = storage.data_ptr(), storage.nbytes()
    try:
        with _naming_the_hooks():
            device, handle, size, offset, *rest = torch._C.StorageBase._share_cuda_(storage)
    except RuntimeError as error:
        if isinstance(error, Error) or not (storage.is_cuda and _driver.is_mapped(address)):
            raise
        raise Error(
            "gpuctx cannot share a tensor in mapped memory that its global allocator did not give, "
            "as in a mem_pool(): share a clone, or set GPUCTX_BACKING=slabs"
        ) from error
    if handle != MARK:
        return device, handle, size, offset, *rest
    # The C++ allocator withdraws it, once PyTorch has heard from every receiver.
    if offer := _sharing.offer(address, device, address, max(nbytes, 1)):
        return device, Handle(MARK + pickle.dumps(offer)), size, 0, *rest
    with _driver.on_device(device):
        slab = _driver.allocation_around(address).start
        return device, _driver.slab_handle(slab), size, address - slab, *rest


def _receive(device: int, handle: bytes, *rest: Any) -> torch.UntypedStorage:
    if not handle.startswith(MARK):
        with _naming_the_hooks():
            return torch._C.StorageBase._new_shared_cuda(device, handle, *rest)
    nbytes, _, counter, counter_offset, event, has_event = rest
    mapping = _mapping.Mapping(pickle.loads(handle.removeprefix(MARK)), device)
    owner = _Received(mapping, nbytes)
    tell_sender = torch.UntypedStorage._release_ipc_counter_cuda
    weakref.finalize(owner, mapping.close, functools.partial(tell_sender, counter, counter_offset))
    if has_event:
        torch.cuda.Event.from_ipc_handle(device, event).wait(torch.cuda.current_stream(device))
    return torch.as_tensor(owner, device=torch.device("cuda", device)).untyped_storage()


@functools.cache
def enable() -> None:
    torch.UntypedStorage._share_cuda_ = _share
    torch.UntypedStorage._new_shared_cuda = staticmethod(_receive)
