"""Checks the tree against the rules that docs/building.md lists under "Structure"."""

import re
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

LAYERS = ["base", "backend", "device", "memory", "context", "data", "adapters"]
SOURCE_SUFFIXES = {".c", ".h", ".cu", ".cuh", ".cpp"}
COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)


def sources(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).rglob("*") if path.suffix in SOURCE_SUFFIXES)


def includes_point_down() -> Iterator[str]:
    for path in sources("lib"):
        layer = path.parts[1]
        if layer not in LAYERS:
            yield f"{path}: {layer} is not one of the layers {LAYERS}"
            continue
        allowed = LAYERS[: LAYERS.index(layer) + 1]
        for bracket, name in re.findall(r'#\s*include\s*(["<])([^">]+)', path.read_text()):
            folder = name.split("/")[0]
            if (bracket == '"' or folder in LAYERS) and (folder not in allowed or ".." in name):
                yield f"{path}: includes {name}, but may include only from {', '.join(allowed)}"


def public_calls_are_tested() -> Iterator[str]:
    tests = "".join(COMMENT.sub("", path.read_text()) for path in sources("tests"))
    named = set(re.findall(r"gpuctx_\w+", tests))
    for header in sources("include"):
        for call in re.findall(r"GPUCTX_API [\w\s*]*?(gpuctx_\w+)\(", header.read_text()):
            if call not in named:
                yield f"{header}: no test names {call}"


def spellings(path: Path) -> list[str]:
    """lib/base/error.c may be written with any of its leading folders left out."""
    return ["/".join(path.parts[start:]) for start in range(len(path.parts))]


def is_named(paths: list[Path], names: set[str]) -> bool:
    return any(fnmatch(text, name) for path in paths for text in spellings(path) for name in names)


def architecture_matches_the_tree() -> Iterator[str]:
    page = Path("docs/architecture.md")
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    names = set(re.findall(r"`(\w[\w./*]*)`", prose))
    for module in sorted({path.with_suffix("") for path in sources("lib")}):
        if not is_named([module, module.with_suffix(".c"), module.with_suffix(".h")], names):
            yield f"{page}: does not name {module}"
    everything = [path for top in ("lib", "include", "tests", "tools") for path in sources(top)]
    for name in sorted(names):
        if name.endswith((".c", ".h")) and not is_named(everything, {name}):
            yield f"{page}: names {name}, which does not exist"


def links_resolve() -> Iterator[str]:
    for page in [Path("README"), *sorted(Path("docs").glob("*.md"))]:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for target in re.findall(r"\]\(([^):#]+)[)#]", prose):
            if not (page.parent / target).exists():
                yield f"{page}: links to {target}, which does not exist"


def main() -> int:
    rules = [
        includes_point_down,
        public_calls_are_tested,
        architecture_matches_the_tree,
        links_resolve,
    ]
    status = 0
    for rule in rules:
        faults = list(rule())
        print(*faults, f"{'FAIL' if faults else 'ok  '}  {rule.__name__}", sep="\n")
        status |= bool(faults)
    return status


if __name__ == "__main__":
    sys.exit(main())
