"""Lays the rows of a run out as the Markdown of docs/benchmarks.md."""

from __future__ import annotations

import re
import sys

import baseline
from results import HEADINGS, Record, cells, measured, median_cell, tally

# Each stands for the first row with this title, which is the one with the strongest peer.
LEADING = [
    *(
        f"{work}, {threads}"
        for work in (
            "k-means in a burst, 4K elements",
            "Kalman filters in a burst, 4K elements",
            "k-means in a burst, 256K elements",
            "Kalman filters in a burst, 256K elements",
            "L-BFGS with a resident kernel, 4K elements",
            "Five ops and a wait, resident",
            "Sum of 4,096 floats to the host, resident",
            "20 dependent ops in a burst",
        )
        for threads in ("1 thread", "16 threads")
    ),
    "Context, stream and scratch, 1 thread",
    "Context, stream and scratch, 16 threads",
    "Begin and end an op with workspace, a ticket and the error slot, 1 thread",
    "Sum of 4,096 floats to the host, 1 thread",
    "Sum of 4,096 floats to the host, 16 threads",
    "New thread, one op, exit",
    "Chain of 20 ops as a graph, 16 threads",
    "Conjugate gradients, 128 × 128 grid, 16 threads",
    "Allocate and free, mix, 1 thread",
    "Allocate and free, mix, 16 threads",
    "One thread allocates, another frees, mix, 8 pairs",
    "Pinned, stream-ordered, mix, 16 threads",
    "gpuctx_malloc_async on stream 0, mix, 16 threads",
    "Server at 83%, 1 to 256 MiB, own frees, 16 threads: time for a request served",
    "A first block of 16 GiB: allocate",
    "Warm step at 95% of the card, with a sync: time",
    "Warm replay of gpt2_train, a line",
    "Peak held, gpt2_train",
    "Peak held, array_ops",
    "pageable 16 MiB to the device, 1 caller",
    "1,000 arrays of 1 KiB into a table",
]
TOPICS = {
    "Bursts": ["burst-programs", "burst-chains", "burst-large"],
    "Resident kernels": ["resident-chains", "resident-programs", "resident-neighbour"],
    "First solves in a burst": ["burst-first"],
    "Contexts and ops": ["lookup", "sum", "threads", "footprint", "events", "chain", "solver"],
    "Op calls, constants and shapes": ["op", "constants", "shapes"],
    "Thrust and CUB": ["pipeline"],
    "Errors from kernels": ["raise"],
    "Allocation": ["malloc", "handoff", "pinned", "population", "replay"],
    "Allocation on any stream": ["known-streams", "unknown-streams", "many-streams"],
    "Large blocks": ["cold", "bystander", "steps", "bandwidth", "tiles"],
    "Memory held": [
        *("held", "programs-held", "turns", "pinned-held"),
        *("limit", "contended", "full-card", "full-card-scaled"),
    ],
    "A server near a full card": ["server"],
    "Copies and tables": ["copies", "copies-8", "uploads", "tables"],
}
COPY = re.compile(r"pageable (?P<size>.+) (?P<column>to the \w+, \d+ callers?)")
COPY_PEER = "cudaMemcpyAsync"
COPY_LEGEND = (
    f"Each cell gives our time, and that time over the time of `{COPY_PEER}`. A cell with no "
    "verdict met its target. Our large copies use helper threads, and the peer's do not."
)
LIMIT = re.compile(r"Allocations refused (?P<limit>at a limit of [^,]+), (?P<trace>.+)")
SHOWN = "see above"


def table(headings: list[str], lines: list[list[str]]) -> str:
    rows = [headings, ["---"] * len(headings), *lines]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows
    )


def facts_and_tally(results: Record) -> str:
    facts = sorted(results["facts"].items(), key=lambda fact: (fact[0] != "card", fact[0].lower()))
    lines = [[name, value] for name, value in facts]
    return f"{table(['measured with', ''], lines)}\n\nRows: {tally(results['rows'])}."


def whole_table(results: Record) -> str:
    rows = table(HEADINGS, [cells(row) for row in results["rows"]])
    return f"{facts_and_tally(results)}\n\n{rows}"


class Figures:
    """Writes tables in the order of the page, so that each timing is printed only once."""

    def __init__(self) -> None:
        self.shown: set[tuple[float, ...]] = set()

    def is_new(self, figure: Record) -> bool:
        key = (figure["median"], figure["q1"], figure["q3"])
        new = figure["samples"] <= 1 or key not in self.shown
        self.shown.add(key)
        return bool(new)

    def line(self, row: Record, follows_its_title: bool) -> dict[str, str]:
        line = {HEADINGS[index]: cell for index, cell in enumerate(cells(row))}
        if not measured(row):
            return line
        if not self.is_new(row["ours"]) or follows_its_title:
            line.update(ours="" if follows_its_title else SHOWN, spread="", p99="")
        if follows_its_title:
            line["work"] = ""
        if line["its median"] and self.is_new(row["peer"]):
            line["peer"] += f": {line['its median']}"
        return line

    def rows(self, rows: list[Record], left_out: list[str]) -> str:
        titles = [None, *(row["title"] for row in rows)]
        lines = [self.line(row, row["title"] == titles[at]) for at, row in enumerate(rows)]
        headings = [
            name
            for name in HEADINGS
            if name not in ("its median", *left_out) and any(line[name] for line in lines)
        ]
        return table(headings, [[line[name] for name in headings] for line in lines])

    def copy_cell(self, row: Record) -> str:
        self.is_new(row["ours"])
        ratio = row["ours"]["median"] / row["peer"]["median"]
        verdict = "" if row["verdict"] == "met" else f", **{row['verdict']}**"
        cost = median_cell({**row, "bytes": 0}, row["ours"])
        return f"{cost}, {ratio:.2f} ×{verdict}"

    def copy_sweep(self, rows: list[Record], leading: list[Record]) -> str:
        sizes: dict[str, dict[str, str]] = {}
        for row in rows:
            if name := COPY.fullmatch(row["title"]):
                cell = SHOWN if row in leading else self.copy_cell(row)
                sizes.setdefault(name["size"], {})[name["column"]] = cell
        columns = list(dict.fromkeys(column for line in sizes.values() for column in line))
        lines = [[size, *(line.get(one, "") for one in columns)] for size, line in sizes.items()]
        return table(["size", *columns], lines)


def leading_rows(rows: list[Record]) -> list[Record]:
    first = {row["title"]: row for row in reversed(rows)}
    if absent := [title for title in LEADING if title not in first]:
        print(f"These leading rows are not in the results: {'; '.join(absent)}", file=sys.stderr)
    return [first[title] for title in LEADING if title in first]


def is_in_sweep(row: Record) -> bool:
    return bool(COPY.fullmatch(row["title"])) and measured(row) and row["peer"]["name"] == COPY_PEER


def never_refused(rows: list[Record]) -> tuple[list[Record], list[str]]:
    """The rows of traces that completed under the tight limit, and one sentence for them all."""
    met = [row for row in rows if LIMIT.fullmatch(row["title"]) and row["verdict"] == "met"]
    names = [name for row in met if (name := LIMIT.fullmatch(row["title"]))]
    traces = ", ".join(name["trace"] for name in names)
    return met, [f"No allocation was refused {name['limit']} in {traces}." for name in names[:1]]


def topic_of(row: Record) -> str:
    return next((name for name, groups in TOPICS.items() if row["group"] in groups), "Other rows")


def results_section(results: Record) -> str:
    rows, figures = results["rows"], Figures()
    leading = leading_rows(rows)
    parts = [figures.rows(leading, [])] if leading else []
    parts += [facts_and_tally(results), "### Beside the last release", baseline.summary(results)]
    if worse := baseline.worse(rows):
        parts.append(table(baseline.HEADINGS, [change.cells() for change in worse]))

    if sweep := [row for row in rows if is_in_sweep(row)]:
        parts += ["### Pageable copies by size", COPY_LEGEND, figures.copy_sweep(sweep, leading)]
    rest = [row for row in rows if row not in leading and row not in sweep]
    for topic in dict.fromkeys(map(topic_of, rest)):
        own = [row for row in rest if topic_of(row) == topic]
        told, sentences = never_refused(own)
        listed = [row for row in own if row not in told]
        parts += [f"### {topic}", *([figures.rows(listed, ["p99"])] if listed else []), *sentences]
    return "\n\n".join(parts)
