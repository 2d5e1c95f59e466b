"""Lays out the table of docs/benchmarks.md: the few rows that matter most."""

from __future__ import annotations

import sys

import baseline
from results import Record, amounts, digits, measured, tally

# A row's title, and its peer's name. Rows that we lose belong here as much as those that we win.
CHOSEN = [
    ("k-means in a burst, 4K elements, 1 thread", "best plain"),
    ("k-means in a burst, 4K elements, 16 threads", "best plain"),
    ("k-means in a burst, 256K elements, 16 threads", "best plain"),
    ("k-means in a burst, 16M elements, 16 threads", "best plain"),
    ("Kalman filters in a burst, 4K elements, 16 threads", "best plain"),
    ("L-BFGS with a resident kernel, 4K elements, 1 thread", "best plain"),
    ("L-BFGS with a resident kernel, 4K elements, 16 threads", "best plain"),
    ("Allocate and free, mix, 1 thread", "RMM binning"),
    ("Allocate and free, mix, 16 threads", "RMM binning"),
    (
        "Server at 83%, 1 to 256 MiB, own frees, 16 threads: time for a request served",
        "cudaMallocAsync",
    ),
    ("Peak held, gpt2_train", "cudaMallocAsync"),
    ("pageable 16 MiB to the device, 1 caller", "cudaMemcpyAsync"),
    ("PyTorch step, GPT-2 small, 8 x 1,024 tokens; global allocator", "its own allocator"),
    ("To a new tensor, 16 MiB", ".cuda()"),
    ("To a new tensor, 8 B", ".cuda()"),
    ("k-means in a burst, 4K elements, 16 threads", "hand-captured graph"),
    ("k-means in a burst, 4K elements: first solve from nothing, 1 thread", "best plain"),
    ("Filter, sort and reduce 1,048,576 values, 16 threads", "RMM pool"),
    (
        "Server at 83%, 64 KiB to 32 MiB, foreign frees, 4 threads: p99 of an allocation",
        "cudaMallocAsync",
    ),
    ("Peak held, array_ops", "PyTorch expandable"),
    ("Peak pinned held, varying sizes of 1 to 200 MiB, 1 live", "peak live"),
]
HEADINGS = ["work", "libgpuctx", "compared with", "gain", "target"]


def table(headings: list[str], lines: list[list[str]]) -> str:
    rows = [headings, ["---"] * len(headings), *lines]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows
    )


def line(row: Record) -> list[str]:
    ours, peer = row["ours"]["median"], row["peer"]["median"]
    return [
        row["title"],
        amounts(row["unit"], ours),
        f"{row['peer']['name']}: {amounts(row['unit'], peer)}",
        digits(peer / ours),
        "" if row["verdict"] == "reported" else row["verdict"],
    ]


def chosen_rows(rows: list[Record]) -> list[Record]:
    by_name = {(row["title"], row["peer"]["name"]): row for row in reversed(rows) if measured(row)}
    if absent := [" beside ".join(name) for name in CHOSEN if name not in by_name]:
        print(f"These rows are not in the results: {'; '.join(absent)}", file=sys.stderr)
    return [by_name[name] for name in CHOSEN if name in by_name]


def results_section(runs: dict[str, Record]) -> str:
    """From each benchmark's facts and rows, by its name."""
    rows = [row for run in runs.values() for row in run["rows"]]
    parts = [table(HEADINGS, [line(row) for row in chosen_rows(rows)])]
    for name, run in runs.items():
        card = run["facts"].get("card")
        beside = f" {baseline.summary(run)}" if "beside" in run["facts"] else ""
        parts.append(f"All rows for {name}, on an {card}: {tally(run['rows'])}.{beside}")
    return "\n\n".join(parts)
