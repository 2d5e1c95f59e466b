"""Dask's workers on the pool."""

import contextlib
import errno
import functools
import hashlib
import importlib
import itertools
import os
import socket
import subprocess
import sys
from collections.abc import Iterable
from typing import Any

from distributed import WorkerPlugin
from distributed.protocol import dask_deserialize

from . import _api
from ._copy import copy
from ._errors import Error

__all__ = ["Plugin"]

_FRAMEWORKS = ("cupy", "numba", "torch")
_VISIBLE = "CUDA_VISIBLE_DEVICES"


@functools.cache
def _claim_place(scheduler: str) -> tuple[int, socket.socket]:
    """The lowest number that no other worker of this cluster has on this machine. The kernel takes
    it back when the process ends, so a restarted worker fills the gap."""
    cluster = hashlib.sha256(scheduler.encode()).hexdigest()[:16]
    claim = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    for place in itertools.count():
        try:
            claim.bind(f"\0gpuctx-dask-{cluster}-{place}")
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            break
    return place, claim


def _count_devices() -> int:
    """In another process, because this one cannot choose a GPU once it has asked CUDA."""
    options = {
        f"GPUCTX_{name.upper()}": _api.get_option(name) for name in ("backend", "host_devices")
    }
    command = [sys.executable, "-c", "import gpuctx; print(gpuctx.device_count())"]
    environment = {**os.environ, **options, "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if ended.returncode:
        raise Error(f"gpuctx found no GPU for this worker: {ended.stderr.strip()}")
    return int(ended.stdout)


@functools.cache
def _take_gpu(scheduler: str) -> None:
    """Hiding the others makes it device 0 on every thread, and in every framework."""
    device = _claim_place(scheduler)[0] % _count_devices()
    visible = os.environ.get(_VISIBLE)
    os.environ[_VISIBLE] = visible.split(",")[device] if visible else str(device)
    if _api.backend() == "host":
        _api.set_option("devices", device)
    elif _api.device_count() > 1:
        raise Error(
            "this worker has used CUDA already, so gpuctx cannot give it a GPU: register the plugin "
            "before any task, call client.restart(), or pass assign_gpus=False"
        )


def _receive_cupy_arrays() -> None:
    """Dask has Numba or RMM allocate those that come from another worker, outside the pool."""
    import cupy
    import numpy

    def receive(header: dict[str, Any], frames: list[Any]) -> Any:
        host = numpy.frombuffer(frames[0], "uint8")
        memory = copy(cupy.empty(host.size, "uint8"), host).data
        return cupy.ndarray(header["shape"], header["typestr"], memory, header["strides"])

    # So that it does not register its own later.
    with contextlib.suppress(ImportError):
        importlib.import_module("distributed.protocol.cupy")
    dask_deserialize.register(cupy.ndarray, receive)


class Plugin(WorkerPlugin):
    """For `client.register_plugin`. In each worker it sets the library's `options`, and installs
    the pool in `frameworks`. The workers of a machine take its GPUs in turn, unless `assign_gpus`
    is false."""

    name = "gpuctx"

    def __init__(
        self,
        frameworks: str | Iterable[str] = "cupy",
        *,
        assign_gpus: bool = True,
        **options: str | int,
    ) -> None:
        self.frameworks = [frameworks] if isinstance(frameworks, str) else list(frameworks)
        self.assign_gpus, self.options = assign_gpus, options
        if unknown := set(self.frameworks).difference(_FRAMEWORKS):
            raise ValueError(f"gpuctx serves {', '.join(_FRAMEWORKS)}, not {', '.join(unknown)}")

    def setup(self, worker: Any) -> None:
        for name, value in self.options.items():
            _api.set_option(name, value)
        if self.assign_gpus:
            _take_gpu(worker.scheduler.address)
        for framework in self.frameworks:
            importlib.import_module(f"gpuctx.{framework}").install()
        if "cupy" in self.frameworks:
            _receive_cupy_arrays()
