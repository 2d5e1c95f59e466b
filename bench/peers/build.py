"""Compiles one peer's module against its installed package, or records why it cannot.

Leaves NAME.so, and NAME.txt with the package's version or the reason.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from packages import AbsentError, Package, rmm, torch

HERE = Path(__file__).resolve().parent
HEADERS = ["bench/peers/*h", "examples/pipeline/*.cuh", "include/gpuctx/*"]

PEERS: dict[str, Callable[[], Package]] = {
    "malloc_async": lambda: Package("from the CUDA runtime", [], []),
    "torch_device": lambda: torch("c10_cuda", "c10"),
    "torch_pinned": lambda: torch("torch_cuda", "torch_cpu", "c10"),
    "rmm": rmm,
    "pipeline": rmm,
}


def build(module: Path, compiler: list[str]) -> str:
    version, cflags, libs = PEERS[module.stem]()
    source = HERE / f"{module.stem}.cu"
    language = ["-std=c++20", "-Xcompiler", "-fPIC"]  # RMM's containers need C++20
    if not source.exists():
        source, language = source.with_suffix(".cpp"), ["-std=c++17", "-fPIC"]
    command = [compiler[0], *language, "-O3", "-DNDEBUG", "-shared"]
    command += [str(source), "-o", str(module), *cflags, *libs, *compiler[1:]]
    stamp = module.with_suffix(".command")
    headers = (path for pattern in HEADERS for path in HERE.parents[1].glob(pattern))
    newest = max(path.stat().st_mtime for path in (source, *headers))
    recipe = f"{version} {newest} {command}"
    if not (module.exists() and stamp.exists() and stamp.read_text() == recipe):
        if subprocess.run(command, check=False).returncode != 0:
            raise AbsentError(f"version {version} did not compile")
        stamp.write_text(recipe)
    return version


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("module", type=Path, help="the NAME.so to write")
    parser.add_argument("compiler", nargs=argparse.REMAINDER, help="the compiler and its flags")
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
