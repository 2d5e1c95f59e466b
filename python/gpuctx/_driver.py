"""The calls of CUDA's driver that sharing with other processes needs."""

import contextlib
import ctypes
import functools
from collections.abc import Iterable, Iterator, Sequence
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import NamedTuple

from ._errors import Error

POSIX_DESCRIPTOR = 1  # CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
ON_DEVICE = 1  # CU_MEM_LOCATION_TYPE_DEVICE
READ_WRITE = 3  # CU_MEM_ACCESS_FLAGS_PROT_READWRITE
IPC_HANDLE_BYTES = 64


class Range(NamedTuple):
    start: int
    size: int


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    """Python's integers go as 64 bits, which on Linux serves for narrower parameters too."""
    wide = (c_uint64(each) if isinstance(each, int) else each for each in arguments)
    if code := getattr(_library(), name)(*wide):
        text = ctypes.c_char_p()
        _library().cuGetErrorName(code, byref(text))
        raise Error(f"gpuctx: {name} gave {(text.value or b'').decode()}", "GPUCTX_ERR_CUDA")


@functools.cache
def _primary_context(device: int) -> c_void_p:
    context = c_void_p()
    _call("cuInit", 0)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    return context


@contextlib.contextmanager
def on_device(device: int) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", _primary_context(device))
    try:
        yield
    finally:
        _call("cuCtxPopCurrent_v2", byref(c_void_p()))


def allocation_around(address: int) -> Range:
    """A slab, or one piece of mapped memory."""
    start, size = c_uint64(), c_uint64()
    _call("cuMemGetAddressRange_v2", byref(start), byref(size), address)
    return Range(start.value, size.value)


def slab_handle(start: int) -> bytes:
    handle = ctypes.create_string_buffer(IPC_HANDLE_BYTES)
    _call("cuIpcGetMemHandle", handle, start)
    return handle.raw


@contextlib.contextmanager
def _piece_at(address: int) -> Iterator[c_uint64]:
    piece = c_uint64()
    _call("cuMemRetainAllocationHandle", byref(piece), address)
    try:
        yield piece
    finally:
        _call("cuMemRelease", piece)


def is_mapped(address: int) -> bool:
    with contextlib.suppress(Error), _piece_at(address):
        return True
    return False


def pieces_under(address: int, nbytes: int) -> list[Range]:
    """Empty for memory that is not mapped piece by piece."""
    pieces = [allocation_around(address)] if is_mapped(address) else []
    while pieces and (end := pieces[-1].start + pieces[-1].size) < address + nbytes:
        pieces.append(allocation_around(end))
    return pieces


def export_piece(start: int) -> int:
    descriptor = c_int()
    with _piece_at(start) as piece:
        _call("cuMemExportToShareableHandle", byref(descriptor), piece, POSIX_DESCRIPTOR, 0)
    return descriptor.value


def _map_piece(place: Range, descriptor: int) -> None:
    piece = c_uint64()
    _call("cuMemImportFromShareableHandle", byref(piece), descriptor, POSIX_DESCRIPTOR)
    try:
        _call("cuMemMap", *place, 0, piece, 0)
    finally:
        _call("cuMemRelease", piece)


def _grant_access(whole: Range, device: int) -> None:
    """Frameworks expect peers to reach it too, where they can."""
    _call("cuMemSetAccess", *whole, (c_int * 3)(ON_DEVICE, device, READ_WRITE), 1)
    count = c_int()
    _call("cuDeviceGetCount", byref(count))
    for peer in set(range(count.value)) - {device}:
        with contextlib.suppress(Error):
            _call("cuMemSetAccess", *whole, (c_int * 3)(ON_DEVICE, peer, READ_WRITE), 1)


def map_pieces(device: int, sizes: Sequence[int], descriptors: Iterable[int]) -> Range:
    """Maps them side by side. After a failure nothing is left."""
    start = c_uint64()
    _call("cuMemAddressReserve", byref(start), sum(sizes), 0, 0, 0)
    whole = Range(start.value, sum(sizes))
    with contextlib.ExitStack() as undo:
        undo.callback(_call, "cuMemAddressFree", *whole)
        end = whole.start
        for size, descriptor in zip(sizes, descriptors, strict=True):
            _map_piece(Range(end, size), descriptor)
            undo.callback(_call, "cuMemUnmap", end, size)
            end += size
        _grant_access(whole, device)
        undo.pop_all()
    return whole


def unmap(whole: Range) -> None:
    _call("cuCtxSynchronize")
    _call("cuMemUnmap", *whole)
    _call("cuMemAddressFree", *whole)
