"""One GPU memory pool for PyTorch, CuPy, Numba and C.

`gpuctx.torch`, `gpuctx.cupy` and `gpuctx.numba` each have `install()` and `current_stream()`,
`gpuctx.cuda_core` has a `MemoryResource`, and `gpuctx.dask` a `Plugin`.
"""

from ._api import (
    Stats,
    Stream,
    available,
    backend,
    current_stream,
    device_count,
    enable_peer_access,
    get_include,
    get_option,
    report,
    report_data,
    reset_peaks,
    set_device,
    set_label,
    set_option,
    stats,
    sync,
    trim,
    version,
)
from ._copy import copy
from ._errors import Error, OutOfMemoryError

__all__ = [
    "Error",
    "OutOfMemoryError",
    "Stats",
    "Stream",
    "available",
    "backend",
    "copy",
    "current_stream",
    "device_count",
    "enable_peer_access",
    "get_include",
    "get_option",
    "report",
    "report_data",
    "reset_peaks",
    "set_device",
    "set_label",
    "set_option",
    "stats",
    "sync",
    "trim",
    "version",
]

__version__: str  # The build appends its value, from include/gpuctx/types.h.
