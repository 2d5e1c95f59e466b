"""The C calls. Nothing is loaded before the first of them."""

import ctypes
import functools
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

from . import _loader
from ._errors import Error, OutOfMemoryError

SIZES = ("live_bytes", "live_peak", "held_bytes", "held_peak")
SIZES_OF_HOST = ("pinned_live_bytes", "pinned_held_bytes")
COUNTS = ("contexts", "streams", "events")
_MOST_BYTES = c_size_t(-1).value


class Stats(ctypes.Structure):
    _fields_ = [
        *((name, c_size_t) for name in ("struct_size", *SIZES, *SIZES_OF_HOST, *COUNTS)),
        ("driver_allocations", c_uint64),
    ]


class OptionInfo(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        *((name, c_char_p) for name in ("name", "takes", "help")),
        ("source", c_int),
        ("value", ctypes.c_char * 4096),
    ]


_ADDRESS_OUT = POINTER(c_void_p)
_ARGUMENTS: dict[str, list[Any]] = {
    "adapter_malloc": [c_int, c_size_t, _ADDRESS_OUT],
    "adapter_trim": [c_int],
    "backend": [POINTER(c_char_p)],
    "current": [_ADDRESS_OUT],
    "device": [c_void_p],
    "device_count": [POINTER(c_int)],
    "enable_peer_access": [c_int, c_int],
    "get_available": [c_int, POINTER(c_size_t)],
    "get_option": [c_char_p, POINTER(OptionInfo)],
    "get_stats": [c_int, POINTER(Stats)],
    "report": [c_int, POINTER(c_char_p)],
    "reset_peaks": [c_int],
    "set_device": [c_int],
    "set_label": [c_void_p, c_char_p],
    "set_option": [c_char_p, c_char_p],
    "sync": [c_void_p],
    "trim": [c_int, c_size_t],
}
# What each gives, and then what it takes.
_HOOKS: dict[str, list[Any]] = {
    "catch_up": [None],
    "catch_up_waiting": [None],
    "cupy_free": [None, c_void_p, c_void_p, c_int],
    "cupy_malloc": [c_int, c_void_p, c_int, c_size_t, _ADDRESS_OUT],
    "cupy_observe": [None, c_void_p],
    "cupy_set_limit": [None, c_int, c_size_t],
    "cupy_used_bytes": [c_size_t, c_int],
    "framework_free": [c_bool, c_int, c_void_p, c_void_p],
    "framework_malloc": [c_int, c_int, c_void_p, c_size_t, _ADDRESS_OUT],
    "free_after_device": [c_bool, c_int, c_void_p],
    "green_id": [c_uint64, c_void_p],
    "lease_begin": [c_int, c_void_p, c_bool, _ADDRESS_OUT],
    "lease_drop": [None, c_void_p],
    "lease_revoke": [c_int, c_void_p],
    "leases_keep_for_graph": [None, c_void_p],
    "offer_piece": [c_bool, c_size_t, c_size_t, c_uint64, c_void_p, c_void_p],
    "offer_withdraw": [None, c_size_t],
    "pinned_free": [None, c_void_p],
    "pinned_malloc": [ctypes.c_ssize_t, c_int, c_size_t],
}


@functools.cache
def library() -> ctypes.CDLL:
    loaded = _loader.load_library()
    for name, arguments in _ARGUMENTS.items():
        getattr(loaded, f"gpuctx_{name}").argtypes = arguments
    for name in ("version", "status_name", "last_error"):
        getattr(loaded, f"gpuctx_{name}").restype = c_char_p
    return loaded


@functools.cache
def hooks() -> ctypes.CDLL:
    """The part of this package that is written in C."""
    library()
    loaded = _loader.load_bundled(_loader.HOOKS)
    for name, (result, *arguments) in _HOOKS.items():
        hook = getattr(loaded, f"gx_{name}")
        hook.restype, hook.argtypes = result, arguments
    return loaded


def address_of(hook: str) -> int:
    return ctypes.cast(getattr(hooks(), hook), c_void_p).value or 0


def check(status: int) -> None:
    if status:
        message = library().gpuctx_last_error().decode(errors="replace")
        name = library().gpuctx_status_name(status).decode()
        raise (OutOfMemoryError if name == "GPUCTX_ERR_NO_MEMORY" else Error)(message, name)


def size(value: int) -> int:
    """ctypes would wrap a number that does not fit, here and in `device_number`."""
    if value < 0:
        raise ValueError(f"a size cannot be negative: {value}")
    return min(_MOST_BYTES, value)


def device_number(value: int) -> int:
    if c_int(value).value != value:
        raise ValueError(f"there is no device {value}")
    return value


def text(value: str) -> bytes:
    if "\0" in value:
        raise ValueError(f"{value!r} holds a NUL character")
    return value.encode(errors="surrogateescape")


def current_context() -> c_void_p:
    context = c_void_p()
    check(library().gpuctx_current(context))
    return context


def allocate(device: int, nbytes: int, stream: int | None = None) -> int:
    """A block for `stream`, or for every stream if that is None."""
    address = c_void_p()
    if stream is None:
        hooks().gx_catch_up_waiting()
        check(library().gpuctx_adapter_malloc(device, size(nbytes), address))
    else:
        check(hooks().gx_framework_malloc(device, stream, size(nbytes), address))
    return address.value or 0
