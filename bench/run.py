"""Runs each group of the benchmark programs in a process of its own, and writes one JSON file.

Exits with 1 if a group crashed, hung or got a wrong result. A missed target is not an error.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

from results import Record, cells, empty, gather, tally, unmeasured_row


def first_match(path: str, pattern: str) -> str:
    try:
        found = re.search(pattern, Path(path).read_text())
    except OSError:
        return "unknown"
    return found[1] if found else "unknown"


def machine_facts(peers: Path) -> dict[str, str]:
    cpu = first_match("/proc/cpuinfo", r"model name\s*: (.*)")
    facts = {
        "CPU": f"{cpu}, {len(os.sched_getaffinity(0))} logical cores",
        "system": f"{platform.system()} {platform.release().split('-')[0]}",
        "NVIDIA driver": first_match("/proc/driver/nvidia/version", r" (\d+\.\d+[.\d]*) "),
    }
    for outcome in sorted(peers.glob("*.txt")):
        facts[f"peer {outcome.stem}"] = outcome.read_text()
    options = [f"{key}={value}" for key, value in os.environ.items() if key.startswith("GPUCTX_")]
    return {**facts, "options": " ".join(sorted(options)) or "defaults"}


def run_group(program: str, group: str, timeout: float) -> tuple[str, str]:
    """What the group printed, and why it failed if it did."""
    try:
        done = subprocess.run([program, group], capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"").decode(errors="replace"), f"not done after {timeout:g} s"
    errors = " ".join(done.stderr.decode(errors="replace").split())[:600]
    failure = f"exit status {done.returncode}: {errors}" if done.returncode else ""
    return done.stdout.decode(errors="replace"), failure


def show(row: Record) -> None:
    title, ours, spread, p99, peer, theirs, ratio, target, verdict = cells(row)
    print(f"  {verdict.upper() if verdict in ('missed', 'failed') else verdict:8} {title}")
    parts = [
        ours and f"ours {ours}" + (spread and f" ({spread}; p99 {p99})"),
        theirs and f"{peer} {theirs}",
        ratio,
        target and f"target {target}",
    ]
    if ours:
        print(" " * 13 + " | ".join(part for part in parts if part))


def choose_groups(programs: list[str], wanted: list[str]) -> list[tuple[str, str]]:
    groups = [
        (program, name)
        for program in programs
        for name in subprocess.check_output([program, "--list"], text=True).split()
    ]
    names = [name for _, name in groups]
    for name in wanted:
        if name not in names:
            sys.exit(f"no group is called {name}; this build has: {' '.join(names)}")
    return [group for group in groups if not wanted or group[1] in wanted]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="+", type=os.path.abspath)
    parser.add_argument("--groups", default="", help="names, apart by spaces or commas")
    parser.add_argument("--json", type=Path, required=True)
    parser.add_argument("--peers", type=Path, required=True, help="folder of the peers' modules")
    parser.add_argument("--timeout", type=float, required=True, help="seconds for each group")
    parser.add_argument("--skip", default="", help="what this build cannot measure")
    args = parser.parse_args()
    os.environ["BENCH_PEERS"] = str(args.peers.resolve())

    results = empty()
    results["facts"].update(machine_facts(args.peers))
    for program, group in choose_groups(args.programs, args.groups.replace(",", " ").split()):
        start = time.monotonic()
        output, failure = run_group(program, group, args.timeout)
        seconds = round(time.monotonic() - start, 1)
        rows = gather(results, group, output)
        if failure:
            rows.append(unmeasured_row(group, f"The rest of group {group}", "failed", failure))
            results["rows"].append(rows[-1])
        results["groups"].append({"name": group, "seconds": seconds})
        print(f"{group} ({seconds} s)")
        for row in rows:
            show(row)
        sys.stdout.flush()
        args.json.write_text(json.dumps(results) + "\n")  # now, in case the run is cut short
    if args.skip:
        results["rows"].append(unmeasured_row("build", args.skip, "skipped", "not in this build"))
        show(results["rows"][-1])
        args.json.write_text(json.dumps(results) + "\n")
    print("; ".join(f"{name}: {value}" for name, value in results["facts"].items()))
    print(f"{tally(results['rows'])}; written to {args.json}")
    return int(any(row["verdict"] == "failed" for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main())
