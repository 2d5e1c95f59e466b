"""Builds the C++ allocator for the PyTorch that is installed, once for each user and machine."""

import os
import platform
import shlex
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from . import _loader
from ._build_cache import Loaded, build_once

SOURCES = _loader.PACKAGE / "src"
HEADERS = _loader.PACKAGE / "include"


def _cuda_includes(major: str) -> Iterator[Path]:
    """NVIDIA's packages match PyTorch, but lack `crt/` unless the compiler's is there. Triton, which
    PyTorch installs, has it."""
    for entry in sys.path:
        for package in (f"cu{major}", "cuda_runtime", "cuda_nvcc"):
            yield Path(entry, "nvidia", package, "include")
    for root in _loader.toolkit_roots():
        yield root / "include"
    for entry in sys.path:
        yield Path(entry, "triton/backends/nvidia/include")


def compiler_flags(torch_folder: Path, cuda_major: str) -> list[str]:
    includes = [torch_folder / "include", *filter(Path.is_dir, _cuda_includes(cuda_major))]
    ours = ["-std=c++2a", "-DNDEBUG", f"-I{SOURCES}", f"-I{HEADERS}"]
    return [*ours, *(f"-isystem{folder}" for folder in includes)]


def allocator_library(
    torch_folder: Path, torch_build: str, cuda_major: str, load: Callable[[str], Loaded]
) -> Loaded:
    """Raises BuildError."""
    sources = sorted([*SOURCES.rglob("*.*"), *HEADERS.rglob("*.h")])
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    runtime = f"libcudart.so.{cuda_major}"
    folders = [torch_folder / "lib", _loader.PACKAGE]
    folders += [Path(path).parent for path in _loader.runtime_candidates(runtime) if "/" in path]
    arguments = ["-O2", "-shared", "-fPIC", "-fvisibility=hidden"]
    arguments += compiler_flags(torch_folder, cuda_major)
    arguments += [str(SOURCES / "torch/allocator.cpp"), *(f"-L{folder}" for folder in folders)]
    arguments += ["-lc10", "-lc10_cuda", f"-l:{runtime}", f"-l:{_loader.SONAME}"]
    arguments += [f"-l:{_loader.HOOKS}", "-Wl,-z,nodelete"]
    # This file stands for the flags, whose paths differ between programs that can share the build.
    key = repr((torch_build, compiler, platform.machine(), platform.libc_ver())).encode()
    key += b"".join(map(Path.read_bytes, [Path(__file__), *sources]))
    return build_once("torch", key, compiler, arguments, load)
