"""Writes the generated parts of docs/benchmarks.md, and its chart, from the results of a run."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from chart import draw
from results import HEADINGS, Record, cells, empty, gather, tally

DOCS = Path(__file__).resolve().parent.parent / "docs"


def table(headings: list[str], lines: list[list[str]]) -> str:
    rows = [headings, ["---"] * len(headings), *lines]
    return "\n".join(
        "| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in rows
    )


def section(results: Record) -> str:
    facts = [[name, value] for name, value in sorted(results["facts"].items(), key=fact_order)]
    rows = table(HEADINGS, [cells(row) for row in results["rows"]])
    return f"{table(['measured with', ''], facts)}\n\nRows: {tally(results['rows'])}.\n\n{rows}"


def fact_order(fact: tuple[str, str]) -> tuple[bool, str]:
    return fact[0] != "card", fact[0].lower()


def replace_part(page: str, name: str, content: str) -> str:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    if begin not in page or end not in page:
        sys.exit(f"the page lacks {begin} or {end}")
    return f"{page[: page.index(begin)]}{begin}\n{content}\n{page[page.index(end) :]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="what `make bench` wrote")
    parser.add_argument("--frameworks", type=Path, help="the Python benchmark's output")
    parser.add_argument("--docs", type=Path, default=DOCS, help="the folder of benchmarks.md")
    args = parser.parse_args()

    results = json.loads(args.json.read_text())
    path = args.docs / "benchmarks.md"
    page = replace_part(path.read_text(encoding="utf-8"), "results", section(results))
    if args.frameworks:
        frameworks = empty()
        if not gather(frameworks, "frameworks", args.frameworks.read_text()):
            sys.exit(f"{args.frameworks} holds no rows")
        page = replace_part(page, "frameworks", section(frameworks))
    (args.docs / "benchmarks.svg").write_text(draw(results["measurements"]), encoding="utf-8")
    path.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
