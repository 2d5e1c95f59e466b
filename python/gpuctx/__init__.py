"""One GPU memory pool for PyTorch, CuPy, Numba and C.

`gpuctx.torch`, `gpuctx.cupy` and `gpuctx.numba` each have `install()` and `current_stream()`, and
`gpuctx.cuda_core` has a `MemoryResource`.
"""

from ._api import (
    Stats,
    Stream,
    backend,
    current_stream,
    device_count,
    enable_peer_access,
    get_option,
    report,
    report_data,
    set_device,
    set_label,
    set_option,
    stats,
    sync,
    trim,
    version,
)
from ._errors import Error, OutOfMemoryError

__all__ = [
    "Error",
    "OutOfMemoryError",
    "Stats",
    "Stream",
    "backend",
    "current_stream",
    "device_count",
    "enable_peer_access",
    "get_option",
    "report",
    "report_data",
    "set_device",
    "set_label",
    "set_option",
    "stats",
    "sync",
    "trim",
    "version",
]

__version__: str  # The build appends its value, from include/gpuctx/types.h.
