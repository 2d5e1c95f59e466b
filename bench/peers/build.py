"""Compiles one peer's module against its installed package, or records why it cannot.

Leaves NAME.so, and NAME.txt with the package's version or the reason.
"""

from __future__ import annotations

import argparse
import importlib.util
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
OLDEST_RMM = (26, 10)


class AbsentError(Exception):
    """The peer is not on this machine."""


def package_dir(name: str) -> Path:
    spec = importlib.util.find_spec(name)
    if spec is None or not spec.submodule_search_locations:
        raise AbsentError(f"{name} is not installed")
    return Path(next(iter(spec.submodule_search_locations)))


def link(folder: Path, *libraries: str) -> list[str]:
    # Some libraries are needed only for what they register when they load.
    search = [f"-L{folder}", f"-Wl,-rpath,{folder}", "-Wl,--no-as-needed"]
    return search + [f"-l{name}" for name in libraries]


def torch(*libraries: str) -> tuple[str, list[str]]:
    root = package_dir("torch")
    if not (root / "lib/libc10_cuda.so").exists():
        raise AbsentError("this torch was built without CUDA")
    version = re.search(r"__version__ = '(.*)'", (root / "version.py").read_text())
    flags = ["-isystem", str(root / "include"), *link(root / "lib", *libraries)]
    return version[1] if version else "unknown", flags


def rmm() -> tuple[str, list[str]]:
    root, logger = package_dir("librmm"), package_dir("rapids_logger")
    config = (root / "include/rmm/version_config.hpp").read_text()
    version = re.findall(r"define RMM_VERSION_\w+ (\d+)", config)
    if tuple(map(int, version)) < OLDEST_RMM:
        raise AbsentError(f"version {'.'.join(version)} has another interface")
    # RMM's own CCCL comes first, because the toolkit's may be too old for it.
    folders = (root / "include/rapids", root / "include", logger / "include")
    flags = [f"-I{folder}" for folder in folders]
    flags += link(root / "lib64", "rmm") + link(logger / "lib64", "rapids_logger")
    return ".".join(version), flags


# Each gives the package's version and the compiler's flags.
PEERS: dict[str, Callable[[], tuple[str, list[str]]]] = {
    "malloc_async": lambda: ("from the CUDA runtime", []),
    "torch_device": lambda: torch("c10_cuda", "c10"),
    "torch_pinned": lambda: torch("torch_cuda", "torch_cpu", "c10"),
    "rmm": rmm,
}


def build(module: Path, compiler: list[str]) -> str:
    version, flags = PEERS[module.stem]()
    source = HERE / f"{module.stem}.cpp"
    command = [compiler[0], "-std=c++17", "-O3", "-DNDEBUG", "-fPIC", "-shared"]
    command += [str(source), "-o", str(module), *flags, *compiler[1:]]
    stamp = module.with_suffix(".command")
    newest = max(path.stat().st_mtime for path in (source, *HERE.glob("*.h")))
    recipe = f"{version} {newest} {command}"
    if not (module.exists() and stamp.exists() and stamp.read_text() == recipe):
        if subprocess.run(command, check=False).returncode != 0:
            raise AbsentError(f"version {version} did not compile")
        stamp.write_text(recipe)
    return version


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="the NAME.so to write")
    parser.add_argument("compiler", nargs=argparse.REMAINDER, help="C++ compiler and CUDA's flags")
    args = parser.parse_args()
    args.module.parent.mkdir(parents=True, exist_ok=True)
    try:
        outcome = build(args.module, args.compiler)
    except (AbsentError, OSError) as reason:
        args.module.unlink(missing_ok=True)
        outcome = f"skipped: {reason}"
        print(f"peer {args.module.stem} {outcome}", file=sys.stderr)
    args.module.with_suffix(".txt").write_text(outcome)


if __name__ == "__main__":
    main()
