"""Writes docs/benchmarks.json, the table of docs/benchmarks.md and its chart, from a run."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

from chart import draw
from layout import results_section
from results import Record, empty, gather

DOCS = Path(__file__).resolve().parent.parent / "docs"
BEGIN, END = "<!-- begin results -->", "<!-- end results -->"


def with_results(page: str, content: str) -> str:
    if BEGIN not in page or END not in page:
        sys.exit(f"the page lacks {BEGIN} or {END}")
    return f"{page[: page.index(BEGIN)]}{BEGIN}\n{content}\n{page[page.index(END) :]}"


def as_json(runs: dict[str, Record]) -> str:
    """With a row on each line, so that grep and diff work."""

    def dump(value: Record) -> str:
        rounded = json.loads(
            json.dumps(value), parse_float=lambda text: float(f"{float(text):.5g}")
        )
        return json.dumps(rounded, ensure_ascii=False)

    parts = []
    for name, run in runs.items():
        rows = ",\n".join(map(dump, run["rows"]))
        parts.append(f'"{name}": {{"facts": {dump(run["facts"])}, "rows": [\n{rows}\n]}}')
    return "{\n" + ",\n".join(parts) + "\n}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, nargs="?", help="what `make bench` wrote")
    parser.add_argument("--frameworks", type=Path, help="the Python benchmark's output")
    parser.add_argument("--docs", type=Path, default=DOCS, help="the folder of benchmarks.md")
    args = parser.parse_args()
    if not (args.json or args.frameworks):
        parser.error("name the results to publish")

    page, stored = args.docs / "benchmarks.md", args.docs / "benchmarks.json"
    runs = json.loads(stored.read_text(encoding="utf-8")) if stored.exists() else {}
    if args.frameworks:
        runs["Python"] = empty()
        if not gather(runs["Python"], "frameworks", args.frameworks.read_text()):
            sys.exit(f"{args.frameworks} holds no rows")
    if args.json:
        runs["C"] = json.loads(args.json.read_text())
        (args.docs / "benchmarks.svg").write_text(draw(runs["C"]["measurements"]), encoding="utf-8")
    runs = dict(sorted(runs.items()))
    text = with_results(page.read_text(encoding="utf-8"), results_section(runs))
    page.write_text(text, encoding="utf-8")
    stored.write_text(as_json(runs), encoding="utf-8")


if __name__ == "__main__":
    main()
