"""The results of a run: how they are gathered from JSON lines, judged, and shown as a table."""

from __future__ import annotations

import json
from typing import Any

Record = dict[str, Any]

SCALES = {
    "ns": [(1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns")],
    "bytes": [(2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")],
    "count": [(1.0, "")],
}
HEADINGS = ["work", "ours", "spread", "p99", "peer", "its median", "ratio", "target", "verdict"]


def empty() -> Record:
    return {"facts": {}, "groups": [], "rows": [], "measurements": []}


def gather(results: Record, group: str, output: str) -> list[Record]:
    """Adds what a group printed, and returns its rows."""
    first = len(results["rows"])
    for line in output.splitlines():
        if not (line.startswith('{"type"') and line.endswith("}")):
            continue
        record = json.loads(line)
        kind = record.pop("type")
        if kind == "fact":
            results["facts"][record["name"]] = record["value"]
        elif kind == "row":
            results["rows"].append({"group": group, **record, **judge(record)})
        else:
            results["measurements"].append({"group": group, **record})
    rows: list[Record] = results["rows"][first:]
    return rows


def unmeasured_row(group: str, title: str, verdict: str, note: str) -> Record:
    return {"group": group, "title": title, "verdict": verdict, "note": note}


def measured(row: Record) -> bool:
    return "ours" in row and row["ours"]["samples"] > 0


def verdict_of(at_best: bool, at_worst: bool) -> str:
    """From whether the target holds at each end of the spread."""
    return "met" if at_worst else "level" if at_best else "missed"


def meets(row: Record, ours: float, peer: float) -> bool:
    if row["goal"] == "faster":
        return bool(peer >= row["target"] * ours)
    return bool(ours <= row["target"] * peer + row["slack"])


def judge(row: Record) -> Record:
    """The ratio, which is the peer's cost over ours for goal `faster`, and the verdict."""
    ours, peer, goal = row["ours"], row["peer"], row["goal"]
    needs_peer = goal == "faster" or (goal == "within" and row["target"] > 0)
    if not ours["samples"] or (needs_peer and not peer["samples"]):
        return {"ratio": None, "verdict": "skipped"}
    over, under = (peer, ours) if goal == "faster" else (ours, peer)
    ratio = over["median"] / under["median"] if peer["samples"] and under["median"] > 0 else None
    if goal == "report":
        return {"ratio": ratio, "verdict": "reported"}
    at_best, at_worst = meets(row, ours["q1"], peer["q3"]), meets(row, ours["q3"], peer["q1"])
    return {"ratio": ratio, "verdict": verdict_of(at_best, at_worst)}


def digits(value: float) -> str:
    """Three significant digits, with no exponent."""
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:.3g}"


def amounts(unit: str, *values: float) -> str:
    """One value or a range, in the scale that suits the first."""
    scales = SCALES.get(unit, [(1.0, unit)])
    size, name = next((scale for scale in scales if values[0] >= scale[0]), scales[-1])
    return f"{' to '.join(digits(value / size) for value in values)} {name}".strip()


def median_cell(row: Record, figure: Record) -> str:
    if not figure["samples"]:
        return ""
    rate = (
        f", {digits(row['bytes'] / figure['median'])} GB/s" if row.get("bytes", 0) >= 4096 else ""
    )
    return amounts(row["unit"], figure["median"]) + rate


def ratio_cell(row: Record) -> str:
    if row["ratio"] is None:
        return ""
    if row["goal"] == "faster":
        return f"{digits(row['ratio'])} × {'as fast' if row['unit'] == 'ns' else 'less'}"
    return f"{row['ratio']:.3f} × the cost" if row["ratio"] >= 0.001 else "under 0.001 × the cost"


def target_cell(row: Record) -> str:
    if row["goal"] == "report":
        return ""
    if row["goal"] == "faster":
        return f"≥ {row['target']:g} ×"
    parts = [f"{row['target']:g} ×"] if row["target"] else []
    if row["slack"] or not parts:
        parts.append(amounts(row["unit"], row["slack"]))
    return "≤ " + " + ".join(parts)


def cells(row: Record) -> list[str]:
    title = f"{row['title']} ({row['note']})" if row.get("note") else row["title"]
    if not measured(row):
        return [title, *[""] * (len(HEADINGS) - 2), row["verdict"]]
    ours = row["ours"]
    sampled = ours["samples"] > 1
    return [
        title,
        median_cell(row, ours),
        amounts(row["unit"], ours["q1"], ours["q3"]) if sampled else "",
        amounts(row["unit"], ours["p99"]) if sampled else "",
        row["peer"]["name"],
        median_cell(row, row["peer"]),
        ratio_cell(row),
        target_cell(row),
        row["verdict"],
    ]


def tally(rows: list[Record]) -> str:
    verdicts = [row["verdict"] for row in rows]
    kinds = ("met", "level", "missed", "reported", "skipped", "failed")
    return ", ".join(f"{verdicts.count(kind)} {kind}" for kind in kinds)
