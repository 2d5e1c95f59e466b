"""Finds the peers' installed packages. As a program, prints the flags that RMM needs."""

from __future__ import annotations

import argparse
import importlib.util
import re
import sys
from pathlib import Path
from typing import NamedTuple

OLDEST_RMM = (26, 10)


class AbsentError(Exception):
    """The peer is not on this machine."""


def package_dir(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise AbsentError(f"{name} is not installed")
    return Path(next(iter(spec.submodule_search_locations)))


class Package(NamedTuple):
    version: str
    cflags: list[str]
    libs: list[str]


def link(folder: Path, *libraries: str) -> list[str]:
    # Some libraries are needed only for what they register when they load. nvcc rejects -Wl.
    search = [f"-L{folder}", "-Xlinker", f"-rpath={folder}", "-Xlinker", "--no-as-needed"]
    return search + [f"-l{name}" for name in libraries]


def torch(*libraries: str) -> Package:
    root = package_dir("torch")
    if not (root / "lib/libc10_cuda.so").exists():
        raise AbsentError("this torch was built without CUDA")
    version = re.search(r"__version__ = '(.*)'", (root / "version.py").read_text())
    cflags = ["-isystem", str(root / "include")]
    return Package(version[1] if version else "unknown", cflags, link(root / "lib", *libraries))


def rmm() -> Package:
    root, logger = package_dir("librmm"), package_dir("rapids_logger")
    config = (root / "include/rmm/version_config.hpp").read_text()
    version = re.findall(r"define RMM_VERSION_\w+ (\d+)", config)
    if tuple(map(int, version)) < OLDEST_RMM:
        raise AbsentError(f"version {'.'.join(version)} has another interface")
    # RMM's own CCCL comes first, because the toolkit's may be too old for it.
    cflags = [f"-I{root}/include/rapids"]
    cflags += ["-isystem", f"{root}/include", "-isystem", f"{logger}/include"]
    libs = link(root / "lib64", "rmm") + link(logger / "lib64", "rapids_logger")
    return Package(".".join(version), cflags, libs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flags", choices=["cflags", "libs"], help="which of RMM's to print")
    wanted = parser.parse_args().flags
    try:
        print(*getattr(rmm(), wanted))
    except AbsentError as reason:
        sys.exit(f"RMM: {reason}; `pip install --upgrade librmm-cu13` brings it")


if __name__ == "__main__":
    main()
