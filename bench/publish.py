"""Writes the generated parts of docs/benchmarks.md, and its chart, from the results of a run."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from chart import draw
from layout import results_section, whole_table
from results import empty, gather

DOCS = Path(__file__).resolve().parent.parent / "docs"


def replace_part(page: str, name: str, content: str) -> str:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    if begin not in page or end not in page:
        sys.exit(f"the page lacks {begin} or {end}")
    return f"{page[: page.index(begin)]}{begin}\n{content}\n{page[page.index(end) :]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, nargs="?", help="what `make bench` wrote")
    parser.add_argument("--frameworks", type=Path, help="the Python benchmark's output")
    parser.add_argument("--docs", type=Path, default=DOCS, help="the folder of benchmarks.md")
    args = parser.parse_args()
    if not (args.json or args.frameworks):
        parser.error("name the results to publish")

    path = args.docs / "benchmarks.md"
    page = path.read_text(encoding="utf-8")
    if args.frameworks:
        frameworks = empty()
        if not gather(frameworks, "frameworks", args.frameworks.read_text()):
            sys.exit(f"{args.frameworks} holds no rows")
        page = replace_part(page, "frameworks", whole_table(frameworks))
    if args.json:
        results = json.loads(args.json.read_text())
        page = replace_part(page, "results", results_section(results))
        (args.docs / "benchmarks.svg").write_text(draw(results["measurements"]), encoding="utf-8")
    path.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
