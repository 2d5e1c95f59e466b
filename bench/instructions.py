"""Counts the instructions of the warm paths under callgrind, on the host backend.

Only the library's own count: not the backend's, which stands in for CUDA, nor libc's.
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

LIBRARY_FILE = re.compile(r"(^|/)lib/(?!backend/)\w+/[^/]+$")
COUNTED_FUNCTION = "bench_counted"
LEAST_SHOWN = 0.02  # an op

# Valgrind has too little address space for a full-size device; the limits stay those of one.
OPTIONS = {
    "GPUCTX_BACKEND": "host",
    "GPUCTX_HOST_DEVICE_SIZE": "4G",
    "GPUCTX_CACHE_LIMIT": "16G",
    "GPUCTX_IDLE_LIMIT": "32G",
}


@dataclass
class Profile:
    instructions: Counter[str] = field(default_factory=Counter)  # by function
    calls_out: Counter[str] = field(default_factory=Counter)  # of the library, by callee


def read_profile(text: str) -> Profile:
    profile = Profile()
    names = {"ob": "", "fl": "", "fn": "", "cfn": ""}
    ours: set[str] = set()
    calls: Counter[tuple[str, str]] = Counter()
    after_call = False
    for line in text.splitlines():
        key, _, value = line.partition("=")
        if key in names:
            names[key] = value.split("'")[0]
            if key == "fn" and "libgpuctx.so" in names["ob"] and LIBRARY_FILE.search(names["fl"]):
                ours.add(names["fn"])
        elif key == "calls":
            calls[names["fn"], names["cfn"]] += int(value.split()[0])
        elif line[:1].isdigit() and not after_call and names["fn"] in ours:
            profile.instructions[names["fn"]] += int(line.split()[1])
        after_call = key == "calls"  # the next line is the callee's cost
    for (caller, callee), count in calls.items():
        if caller in ours and callee not in ours:
            profile.calls_out[callee] += count
    return profile


def per_op(counts: Counter[str], ops: int) -> str:
    shown = [(name, n / ops) for name, n in counts.most_common(8) if n / ops >= LEAST_SHOWN]
    return ", ".join(f"{name} {n:.3g}" for name, n in shown) or "none"


def count(program: str, path: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "callgrind.out")
        command = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={out}"]
        command += ["--compress-strings=no", "--compress-pos=no"]
        command += [f"--zero-before={COUNTED_FUNCTION}", f"--dump-after={COUNTED_FUNCTION}"]
        output = subprocess.check_output([*command, program, path], text=True)
        dumps = Path(folder).glob(f"{out.name}.*")
        profile = read_profile("".join(dump.read_text() for dump in dumps))
    ops = int(output.splitlines()[-1])
    if not profile.instructions:
        raise SystemExit("nothing was counted: build the shared library, with -g")
    print(f"{path}: {sum(profile.instructions.values()) / ops:.0f} instructions an op")
    print(f"    in: {per_op(profile.instructions, ops)}")
    print(f"    calls out: {per_op(profile.calls_out, ops)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=os.path.abspath)
    parser.add_argument("paths", nargs="*", help="default: all")
    args = parser.parse_args()
    os.environ.update(OPTIONS)
    for path in args.paths or subprocess.check_output([args.program, "--list"], text=True).split():
        count(args.program, path)


if __name__ == "__main__":
    main()
