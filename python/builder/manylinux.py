"""Builds a manylinux_2_28 wheel on a machine with a newer glibc. Needs gcc and micromamba."""

import argparse
import os
import platform
import shlex
import subprocess
import tempfile
import venv
from pathlib import Path

from gpuctx_toolkit import PACKAGES

ROOT = Path(__file__).resolve().parents[2]
GLIBC = "2.28"
AUDITWHEEL = "auditwheel==6.8.2"
MACHINE = platform.machine()


def run(*command: str | Path, **variables: str) -> None:
    subprocess.run(command, env=os.environ | variables, check=True)


def compiler_for_old_glibc(prefix: Path) -> str:
    package = f"sysroot_linux-{MACHINE.removeprefix('x86_')}={GLIBC}"
    run("micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", package)
    sysroot = prefix / f"{MACHINE}-conda-linux-gnu/sysroot"
    # Without -B, gcc prefers this machine's libc and start files even under --sysroot.
    return shlex.join(["gcc", f"--sysroot={sysroot}", f"-B{sysroot}/usr/lib64"])


def build(cuda: int, wheel_dir: Path, scratch: Path) -> None:
    compiler = compiler_for_old_glibc(scratch / "glibc")
    venv.create(scratch / "venv", with_pip=True)
    pip, auditwheel = scratch / "venv/bin/pip", scratch / "venv/bin/auditwheel"
    run(pip, "install", "-q", AUDITWHEEL)
    options = ["-q", "--no-deps", f"--config-settings=cuda={cuda}"]
    run(pip, "wheel", *options, "-w", scratch, ROOT, CC=compiler)

    # A process must have one CUDA runtime and one libgpuctx, so nothing may be copied in or
    # renamed. With no patcher, auditwheel only checks the wheel and tags it.
    options = ["--patcher=none", f"--exclude=libcudart.so.{cuda}"]
    options += ["--only-plat", f"--plat=manylinux_{GLIBC.replace('.', '_')}_{MACHINE}"]
    run(auditwheel, "repair", *options, "-w", wheel_dir, *scratch.glob("*.whl"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cuda", type=int, choices=PACKAGES, default=13, help="default: 13")
    parser.add_argument("-w", "--wheel-dir", type=Path, default="dist", help="default: dist")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        try:
            build(arguments.cuda, arguments.wheel_dir, Path(scratch))
        except (FileNotFoundError, subprocess.CalledProcessError) as error:
            raise SystemExit(f"gpuctx: {error}") from None


if __name__ == "__main__":
    main()
