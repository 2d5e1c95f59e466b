"""Runs each group of the benchmark programs in a process of its own, and writes one JSON file.

Exits with 1 if a group crashed, hung or got a wrong result. A missed target is not an error,
and neither is a figure that is worse than the baseline's.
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

import baseline
from results import Record, cells, empty, gather, measured, tally, unmeasured_row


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


def run_group(program: str, group: str, timeout: float, **variables: str) -> tuple[str, str]:
    """What the group printed, and why it failed if it did."""
    env = {**os.environ, **variables}
    try:
        done = subprocess.run(
            [program, group], env=env, capture_output=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired as late:
        return (late.stdout or b"").decode(errors="replace"), f"not done after {timeout:g} s"
    errors = " ".join(done.stderr.decode(errors="replace").split())[:600]
    failure = f"exit status {done.returncode}: {errors}" if done.returncode else ""
    return done.stdout.decode(errors="replace"), failure


def measure(results: Record, program: str, group: str, args: argparse.Namespace) -> list[Record]:
    """Adds the group's rows to the results, and returns them."""
    output, failure = run_group(
        program, group, args.timeout, BENCH_LIBRARY=args.library, BENCH_BASELINE=args.baseline
    )
    rows = gather(results, group, output)
    printed = empty()
    gather(printed, group, output)
    # A group that does not switch libraries, such as one that reads memory, runs again with the
    # baseline alone. Its ratios are single readings from two processes, and so are noisier.
    if args.baseline and not failure and baseline.needs_own_process(printed):
        alone = {"BENCH_LIBRARY": args.baseline, "BENCH_BASELINE": "", "BENCH_PEERS": os.devnull}
        output, failure = run_group(program, group, args.timeout, **alone)
        failure = failure and f"on the baseline: {failure}"
        baseline.pair(rows, gather(empty(), group, output))
    if failure:
        rows.append(unmeasured_row(group, f"The rest of group {group}", "failed", failure))
        results["rows"].append(rows[-1])
    return rows


def show(row: Record) -> None:
    title, ours, spread, p99, peer, theirs, ratio, target, verdict = cells(row)
    print(f"  {verdict.upper() if verdict in ('missed', 'failed') else verdict:8} {title}")
    parts = [
        ours and f"ours {ours}" + (spread and f" ({spread}; p99 {p99})"),
        theirs and f"{peer} {theirs}",
        ratio,
        target and f"target {target}",
    ]
    if baseline.is_paired(row):
        _, before, change, change_spread, _ = baseline.change_of(row).cells()
        parts.append(f"{change} × the baseline's {before} ({change_spread})")
    if ours:
        print(" " * 13 + " | ".join(part for part in parts if part))


def show_worse(results: Record) -> None:
    rows = results["rows"]
    if alone := [row["title"] for row in rows if measured(row) and not baseline.is_paired(row)]:
        print(f"With no figure on the baseline: {'; '.join(dict.fromkeys(alone))}")
    print(baseline.summary(results))
    for change in baseline.worse(rows):
        title, before, ratio, spread, verdict = change.cells()
        print(f"  {verdict:6} {ratio} × {before} ({spread}): {title}")


def library_path(text: str) -> str:
    if text and not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return text and os.path.abspath(text)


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
    parser.add_argument("--library", type=library_path, default="", help="in place of the linked")
    parser.add_argument("--baseline", type=library_path, default="", help="a library to compare")
    args = parser.parse_args()
    os.environ["BENCH_PEERS"] = str(args.peers.resolve())

    results = empty()
    results["facts"].update(machine_facts(args.peers))
    for program, group in choose_groups(args.programs, args.groups.replace(",", " ").split()):
        start = time.monotonic()
        rows = measure(results, program, group, args)
        seconds = round(time.monotonic() - start, 1)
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
    if args.baseline:
        show_worse(results)
    return int(any(row["verdict"] == "failed" for row in results["rows"]))


if __name__ == "__main__":
    sys.exit(main())
