"""The calls of CUDA's driver that sharing with other processes needs."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import NamedTuple

from ._errors import Error

POSIX_DESCRIPTOR = 1  # CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
ON_DEVICE = 1  # CU_MEM_LOCATION_TYPE_DEVICE
READ_WRITE = 3  # CU_MEM_ACCESS_FLAGS_PROT_READWRITE
BUFFER_ID = 7  # CU_POINTER_ATTRIBUTE_BUFFER_ID
IPC_HANDLE_BYTES = 64
NOT_NOW = (800, *range(900, 909))  # CUDA_ERROR_NOT_PERMITTED, and those of captures


class DriverError(Error):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message, "GPUCTX_ERR_CUDA")
        self.code = code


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
        raise DriverError(f"gpuctx: {name} gave {(text.value or b'').decode()}", code)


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


def allocation_id(address: int) -> int:
    """No other allocation of the process has it."""
    found = c_uint64()
    _call("cuPointerGetAttribute", byref(found), BUFFER_ID, address)
    return found.value


def slab_handle(start: int) -> bytes:
    handle = ctypes.create_string_buffer(IPC_HANDLE_BYTES)
    _call("cuIpcGetMemHandle", handle, start)
    return handle.raw


def is_mapped(address: int) -> bool:
    piece = c_uint64()
    try:
        _call("cuMemRetainAllocationHandle", byref(piece), address)
    except Error:
        return False
    _call("cuMemRelease", piece)
    return True


def pieces_under(address: int, nbytes: int) -> list[Range]:
    """Empty for memory that is not mapped piece by piece."""
    pieces = [allocation_around(address)] if is_mapped(address) else []
    while pieces and (end := pieces[-1].start + pieces[-1].size) < address + nbytes:
        pieces.append(allocation_around(end))
    return pieces


def reserve(size: int) -> int:
    start = c_uint64()
    _call("cuMemAddressReserve", byref(start), size, 0, 0, 0)
    return start.value


def unreserve(whole: Range) -> None:
    _call("cuMemAddressFree", *whole)


@functools.cache
def _peers_of(device: int) -> list[int]:
    count = c_int()
    _call("cuDeviceGetCount", byref(count))
    return [peer for peer in range(count.value) if peer != device]


def _grant_access(place: Range, device: int) -> None:
    _call("cuMemSetAccess", *place, (c_int * 3)(ON_DEVICE, device, READ_WRITE), 1)


def map_piece(place: Range, descriptor: int, device: int) -> None:
    """Frameworks expect peers to reach it too, where they can. After a failure nothing is left."""
    piece = c_uint64()
    _call("cuMemImportFromShareableHandle", byref(piece), descriptor, POSIX_DESCRIPTOR)
    try:
        _call("cuMemMap", *place, 0, piece, 0)
    finally:
        _call("cuMemRelease", piece)
    try:
        _grant_access(place, device)
    except Error:
        unmap(place)
        raise
    for peer in _peers_of(device):
        with contextlib.suppress(Error):
            _grant_access(place, peer)


def unmap(place: Range) -> None:
    _call("cuMemUnmap", *place)


def try_to_synchronize(device: int) -> bool:
    """False in a stream callback or a capture. Any other failure leaves no work that could still run."""
    try:
        with on_device(device):
            _call("cuCtxSynchronize")
    except DriverError as error:
        return error.code not in NOT_NOW
    return True
