"""Finds the shared library, and the CUDA runtime that it needs."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ._errors import Error

SONAME = "libgpuctx.so.0"
HOOKS = "hooks.so"
PACKAGE = Path(__file__).parent


def already_loaded(soname: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(soname, mode=os.RTLD_NOLOAD)
    except OSError:
        return None


def toolkit_roots() -> Iterator[Path]:
    return map(Path, filter(None, (os.environ.get("CUDA_HOME"), "/usr/local/cuda", "/opt/cuda")))


def runtime_candidates(soname: str) -> Iterator[str]:
    # NVIDIA's package comes first: PyTorch will get the copy that we load, and is built for that one.
    for entry in sys.path:
        yield from map(str, Path(entry).glob(f"nvidia/*/lib/{soname}"))
    yield soname
    for root in toolkit_roots():
        for folder in ("lib64", "lib", "targets/*/lib"):
            yield from map(str, root.glob(f"{folder}/{soname}"))


def _load_runtime(soname: str) -> None:
    if already_loaded(soname):
        return
    for candidate in runtime_candidates(soname):
        try:
            ctypes.CDLL(candidate)
        except OSError:
            continue
        return
    raise Error(
        f"found no {soname}: install gpuctx with its dependencies, or set CUDA_HOME",
        "GPUCTX_ERR_NOT_FOUND",
    )


def load_bundled(name: str) -> ctypes.CDLL:
    if not (PACKAGE / name).exists():
        raise Error(f"{PACKAGE} has no {name}: install gpuctx with pip", "GPUCTX_ERR_NOT_FOUND")
    return ctypes.CDLL(str(PACKAGE / name))


def load_library() -> ctypes.CDLL:
    """The process's copy if it has one, so that there is one heap. Else the wheel's, which C code
    that is loaded later then gets too, because it has the same soname."""
    if library := already_loaded(SONAME):
        return library
    if (needed := PACKAGE / "cudart.txt").exists():
        _load_runtime(needed.read_text())
    return load_bundled(SONAME)
