"""Builds the C++ allocator for the PyTorch that is installed, once for each user and machine."""

import fcntl
import hashlib
import os
import platform
import shlex
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from . import _loader

SOURCES = _loader.PACKAGE / "src"


class BuildError(Exception):
    """Its text completes the sentence "The allocator could not be built: ..."."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpuctx")


def build_once(name: str, key: bytes, command: Sequence[str]) -> Path:
    """The output of `command`, from the cache if it has one for `key`. Of several processes that
    start together, one builds and the others wait."""
    output = cache_folder() / f"{name}-{hashlib.sha256(key).hexdigest()[:24]}.so"
    if output.exists():
        return output
    output.parent.mkdir(parents=True, exist_ok=True)
    with output.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            _compile(command, output)
    return output


def _compile(command: Sequence[str], output: Path) -> None:
    # A lock on a network file system may not hold between machines.
    unfinished = output.with_suffix(f".{platform.node()}.{os.getpid()}")
    try:
        ended = subprocess.run([*command, "-o", unfinished], capture_output=True, check=False)
    except OSError as error:
        raise BuildError(
            f"there is no C++ compiler `{command[0]}` ({error.strerror}); install one, or set CXX"
        ) from None
    if ended.returncode:
        unfinished.unlink(missing_ok=True)
        log = output.with_suffix(".log")
        log.write_bytes(shlex.join(command).encode() + b"\n" + ended.stderr)
        raise BuildError(f"the compiler failed; see {log}")
    unfinished.replace(output)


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
    return ["-std=c++2a", "-DNDEBUG", f"-I{SOURCES}", *(f"-isystem{folder}" for folder in includes)]


def allocator_library(torch_folder: Path, torch_build: str, cuda_major: str) -> Path:
    """Raises BuildError or OSError."""
    sources = sorted(path for path in SOURCES.rglob("*") if path.is_file())
    compiler = [*shlex.split(os.environ.get("CXX") or "c++"), "-O2", "-shared", "-fPIC"]
    runtime = f"libcudart.so.{cuda_major}"
    folders = [torch_folder / "lib", _loader.PACKAGE]
    folders += [Path(path).parent for path in _loader.runtime_candidates(runtime) if "/" in path]
    command = [*compiler, "-fvisibility=hidden", *compiler_flags(torch_folder, cuda_major)]
    command += [str(SOURCES / "torch/allocator.cpp"), *(f"-L{folder}" for folder in folders)]
    command += ["-lc10", "-lc10_cuda", f"-l:{runtime}", f"-l:{_loader.SONAME}"]
    command += [f"-l:{_loader.HOOKS}", "-Wl,-z,nodelete"]
    # This file stands for the flags, whose paths differ between programs that can share the build.
    key = repr((torch_build, compiler, platform.machine(), platform.libc_ver())).encode()
    key += b"".join(map(Path.read_bytes, [Path(__file__), *sources]))
    return build_once("torch", key, command)
