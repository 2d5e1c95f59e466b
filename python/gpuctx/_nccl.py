"""NCCL registers the buffers of a captured collective. Up to 2.27 it maps only a buffer's first
piece, and then writes past that."""

import ctypes
import os
import warnings

from . import _api, _loader

_FIRST_SAFE = (2, 28)
_VARIABLE = "NCCL_GRAPH_REGISTER"


def _loaded_version() -> tuple[int, int] | None:
    library, code = _loader.already_loaded("libnccl.so.2"), ctypes.c_int()
    if not library or library.ncclGetVersion(ctypes.byref(code)):
        return None
    return divmod(code.value // 100, 100)


def guard_captures(built_in: tuple[int, int] | None = None) -> None:
    """`built_in` is the version of a copy that the framework may have linked statically."""
    version = _loaded_version() or built_in
    if not version or version >= _FIRST_SAFE or _api.get_option("backing") == "slabs":
        return
    if os.environ.setdefault(_VARIABLE, "0") != "0":
        warnings.warn(
            f"with {_VARIABLE} set, NCCL before 2.28 can corrupt a captured collective on "
            "gpuctx's mapped memory: unset it, or set GPUCTX_BACKING=slabs",
            RuntimeWarning,
            stacklevel=2,
        )
