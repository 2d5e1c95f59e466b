"""Finds CUDA's headers and runtime for the wheel: on the machine, else in NVIDIA's packages."""

import ctypes
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

# The first package of each list holds the runtime. Building on 13.0 gives a wheel for all of 13.
PACKAGES = {
    12: ["nvidia-cuda-runtime-cu12==12.4.*", "nvidia-cuda-nvcc-cu12==12.4.*"],
    13: ["nvidia-cuda-runtime==13.0.*", "nvidia-cuda-crt==13.0.*", "nvidia-nvtx==13.0.*"],
}


@dataclass(frozen=True)
class Toolkit:
    major: int
    includes: list[Path]
    runtime: Path

    @property
    def requirement(self) -> str:
        return f"{PACKAGES[self.major][0].split('==')[0]}=={self.major}.*"

    def has(self, header: str) -> bool:
        return any((folder / header).exists() for folder in self.includes)


def _toolkit_in(prefixes: Iterable[Path], major: int | None = None) -> Toolkit | None:
    """The toolkit whose parts lie under these prefixes."""
    prefixes = list(prefixes)
    includes = [prefix / "include" for prefix in prefixes if (prefix / "include").is_dir()]
    for prefix in prefixes:
        header = prefix / "include/cuda_runtime_api.h"
        text = header.read_text(errors="replace") if header.exists() else ""
        version = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", text)
        found = int(version[1]) // 1000 if version else 0
        if found not in PACKAGES or major not in (None, found):
            continue
        for pattern in ("lib64/", "lib/", "lib/*-linux-gnu/"):
            for runtime in prefix.glob(f"{pattern}libcudart.so.{found}"):
                return Toolkit(found, includes, runtime)
    return None


def _under(root: Path, major: int | None = None) -> Toolkit | None:
    return _toolkit_in([root, *sorted(root.glob("targets/*"))], major)


def _usual_roots() -> Iterator[Path]:
    if home := os.environ.get("CUDA_HOME"):
        yield Path(home)
    if nvcc := shutil.which("nvcc"):
        yield Path(nvcc).resolve().parent.parent
    yield from map(Path, ("/usr/local/cuda", "/opt/cuda", "/usr"))


def _driver_major() -> int:
    """The newest runtime that this machine's driver can serve; the newest of all without one."""
    version = ctypes.c_int(0)
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        pass
    return 12 if 0 < version.value < 13000 else 13


def choose(setting: str) -> Toolkit | int | None:
    """A toolkit of this machine, the major version to take from packages, or None for no CUDA."""
    if setting == "none":
        return None
    if setting in map(str, PACKAGES):
        return int(setting)
    if setting == "auto":
        return next(filter(None, map(_under, _usual_roots())), None) or _driver_major()
    if toolkit := _under(Path(setting)):
        return toolkit
    raise SystemExit(
        f"gpuctx: cuda={setting}: found no CUDA 12 or 13 toolkit there. "
        "The setting takes a toolkit's directory, 12, 13, auto or none."
    )


def from_packages(major: int) -> Toolkit:
    folders = ["cuda_runtime", "cuda_nvcc"] if major == 12 else [f"cu{major}"]
    prefixes = (Path(entry, "nvidia", folder) for entry in sys.path for folder in folders)
    if toolkit := _toolkit_in(prefixes, major):
        return toolkit
    raise SystemExit(
        "gpuctx: found no CUDA toolkit. Set CUDA_HOME, or install " + " ".join(PACKAGES[major])
    )
