"""How our figures compare with those of the baseline library."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from results import Record, amounts, measured, verdict_of

ALLOWED = 1.05


@dataclass
class Change:
    """Our cost over the baseline's. One that comes from single readings has no spread."""

    row: Record
    ratio: float
    spread: tuple[float, float] | None

    def cells(self) -> list[str]:
        low, high = self.spread or (self.ratio, self.ratio)
        return [
            self.row["title"],
            amounts(self.row["unit"], self.row["ours"]["baseline"]["median"]),
            f"{self.ratio:.3f}",
            f"{low:.3f} to {high:.3f}" if self.spread else "one reading",
            verdict_of(at_best=low <= ALLOWED, at_worst=high <= ALLOWED),
        ]


def is_paired(row: Record) -> bool:
    return measured(row) and "baseline" in row["ours"]


def needs_own_process(printed: Record) -> bool:
    """Whether a group loaded the baseline, as some never do, and yet measured our library alone."""
    rows = printed["rows"]
    loaded = "beside" in printed["facts"]
    return loaded and any(map(measured, rows)) and not any(map(is_paired, rows))


def pair(rows: list[Record], baseline_rows: list[Record]) -> None:
    figures = {row["title"]: row["ours"] for row in baseline_rows if measured(row)}
    for row in rows:
        if measured(row) and row["title"] in figures:
            row["ours"]["baseline"] = figures[row["title"]]


def change_of(row: Record) -> Change:
    ours = row["ours"]
    if ratios := ours.get("over_baseline"):
        return Change(row, ratios["median"], (ratios["q1"], ratios["q3"]))
    now, before = ours["median"], ours["baseline"]["median"]
    return Change(row, now / before if before else math.inf if now else 1.0, None)


def changes(rows: list[Record]) -> list[Change]:
    """One for each figure of ours, though it may be in several rows. The worst comes first."""
    by_title = {row["title"]: change_of(row) for row in rows if is_paired(row)}
    return sorted(by_title.values(), key=lambda change: -change.ratio)


def worse(rows: list[Record]) -> list[Change]:
    return [change for change in changes(rows) if change.ratio > ALLOWED]


def summary(results: Record) -> str:
    ratios = [change.ratio for change in changes(results["rows"])]
    if not ratios:
        return "No figure was measured beside a baseline."
    count = len(worse(results["rows"]))
    return (
        f"Of our figures, {len(ratios)} were also measured on the {results['facts']['beside']}. "
        f"Our cost over its cost runs from {min(ratios):.2f} to {max(ratios):.2f}, with a median "
        f"of {statistics.median(ratios):.2f}, and {count or 'none'} of the figures "
        f"{'are' if count > 1 else 'is'} more than {ALLOWED - 1:.0%} worse."
    )
