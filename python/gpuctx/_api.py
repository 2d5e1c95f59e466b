"""The calls that need no framework."""

import ctypes
import dataclasses
import json
import os
from typing import Any

from . import _loader, _mapping, _native
from ._errors import Error
from ._native import check, current_context, device_number, library, text


@dataclasses.dataclass(frozen=True)
class Stats:
    """One device's pool: the fields of `gpuctx_stats`."""

    live_bytes: int
    live_peak: int
    held_bytes: int
    held_peak: int
    pinned_live_bytes: int
    pinned_held_bytes: int
    contexts: int
    streams: int
    events: int
    driver_allocations: int


@dataclasses.dataclass(frozen=True)
class Stream:
    """A `cudaStream_t`. Whatever speaks the `__cuda_stream__` protocol takes it as it is."""

    handle: int
    device: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return (0, self.handle)


def get_include() -> str:
    """The folder that has `gpuctx/gpuctx.h` and the other headers, for a compiler's `-I`."""
    return str(_loader.PACKAGE / "include")


def version() -> str:
    """The version of the library in use."""
    return str(library().gpuctx_version().decode())


def backend() -> str:
    """The backend's name: "cuda" or "host". Touches no GPU."""
    name = ctypes.c_char_p()
    check(library().gpuctx_backend(name))
    return (name.value or b"").decode()


def require_cuda(framework: str) -> None:
    if backend() != "cuda":
        raise Error(
            f"{framework} needs real device memory, but the backend is `{backend()}`: "
            "unset GPUCTX_BACKEND, and use a build with CUDA"
        )


def set_option(name: str, value: str | int | os.PathLike[str] | None) -> None:
    """Overrides an option's variable. None takes the override away."""
    check(library().gpuctx_set_option(text(name), None if value is None else text(str(value))))


def get_option(name: str) -> str:
    """An option's value, as text."""
    info = _native.OptionInfo(ctypes.sizeof(_native.OptionInfo))
    check(library().gpuctx_get_option(text(name), info))
    return os.fsdecode(info.value)


def device_count() -> int:
    """How many devices are visible. Initialises none of them."""
    count = ctypes.c_int()
    check(library().gpuctx_device_count(count))
    return count.value


def set_device(device: int) -> None:
    """Makes `device` current for this thread, as `cudaSetDevice` does."""
    check(library().gpuctx_set_device(device_number(device)))


def _device_or_current(device: int | None) -> int:
    if device is None:
        return int(library().gpuctx_device(current_context()))
    return device_number(device)


def enable_peer_access(device: int, peer: int) -> None:
    """Lets kernels on `peer` reach the pool of `device`."""
    check(library().gpuctx_enable_peer_access(device_number(device), device_number(peer)))


def stats(device: int | None = None) -> Stats:
    """The pool of `device`, by default the current one, with all its users in the process."""
    _native.hooks().gx_catch_up()
    raw = _native.Stats(ctypes.sizeof(_native.Stats))
    check(library().gpuctx_get_stats(_device_or_current(device), raw))
    return Stats(*(getattr(raw, field.name) for field in dataclasses.fields(Stats)))


def reset_peaks(device: int | None = None) -> None:
    """Sets `live_peak` and `held_peak` to what is live and held now. A framework's peaks stay."""
    _native.hooks().gx_catch_up()
    check(library().gpuctx_reset_peaks(_device_or_current(device)))


def available(device: int | None = None) -> int:
    """The bytes of the largest block that the pool could give now, within its limit."""
    _native.hooks().gx_catch_up()
    count = ctypes.c_size_t()
    check(library().gpuctx_get_available(_device_or_current(device), count))
    return count.value


def trim(device: int | None = None, keep_bytes: int = 0) -> None:
    """Gives idle memory back to the driver."""
    _mapping.finish_closing()
    _native.hooks().gx_catch_up()
    check(library().gpuctx_trim(_device_or_current(device), _native.size(keep_bytes)))


def _report(form: int) -> str:
    written = ctypes.c_char_p()
    check(library().gpuctx_report(form, written))
    try:
        return (written.value or b"").decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(written)


def report() -> str:
    """Who holds what, by device and by context."""
    return _report(0)


def report_data() -> dict[str, Any]:
    """The same report, from its JSON form."""
    return dict(json.loads(_report(1)))


def set_label(label: str) -> None:
    """Names the current context in reports, traces and profilers."""
    check(library().gpuctx_set_label(current_context(), text(label)))


def current_stream() -> Stream:
    """The exec stream of this thread's context. It stays valid after the thread has gone, and then
    passes to a later thread that asks before it has a stream."""
    context, handle = current_context(), ctypes.c_void_p()
    check(_native.hooks().gx_lend_stream(context, ctypes.byref(handle)))
    return Stream(handle.value or 0, library().gpuctx_device(context))


def sync() -> None:
    """Waits for both streams of this thread's context."""
    check(library().gpuctx_sync(current_context()))
