"""Checks the layout of the tree, and that the manual and the version agree with it."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

FOLDERS = [
    *("base", "backend", "device", "heap", "stores", "pool", "context", "burst", "op"),
    *("order", "copy", "buffer", "table", "adapters", "lifecycle"),
]
MOST_SOURCES = 16
MOST_WORDS = 28_000
PAGES = [
    *map(Path, ("README", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(Path().glob("docs/*.md")),
]
SOURCE_SUFFIXES = {".c", ".h", ".cu", ".cuh", ".cpp", ".hpp"}
COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)


def sources(folder: str) -> list[Path]:
    return sorted(path for path in Path(folder).rglob("*") if path.suffix in SOURCE_SUFFIXES)


def includes_point_down() -> Iterator[str]:
    """A folder includes only itself and those before it. rings.py checks what it links to."""
    for path in sources("lib"):
        layer = path.parts[1]
        if layer not in FOLDERS:
            yield f"{path}: {layer} is not one of the folders {FOLDERS}"
            continue
        allowed = FOLDERS[: FOLDERS.index(layer) + 1]
        for bracket, name in re.findall(r'#\s*include\s*(["<])([^">]+)', path.read_text()):
            folder = name.split("/")[0]
            if (bracket == '"' or folder in FOLDERS) and (folder not in allowed or ".." in name):
                yield f"{path}: includes {name}, but may include only from {', '.join(allowed)}"


def folders_are_small() -> Iterator[str]:
    for folder, count in Counter(path.parent for path in Path("lib").rglob("*.c")).items():
        if count > MOST_SOURCES:
            yield f"{folder}: has {count} sources; split it at {MOST_SOURCES}"


def public_calls_are_tested() -> Iterator[str]:
    tests = "".join(COMMENT.sub("", path.read_text()) for path in sources("tests"))
    named = set(re.findall(r"gpuctx_\w+", tests))
    for header in sources("include"):
        for call in re.findall(r"GPUCTX_API [\w\s*]*?(gpuctx_\w+)\(", header.read_text()):
            if call not in named:
                yield f"{header}: no test names {call}"


def modules_in_tables(page: str) -> set[Path]:
    """A heading `FOLDER/` begins a table whose first column names that folder's modules."""
    folder, modules = None, set()
    for line in page.splitlines():
        if line.startswith("#"):
            folder = re.fullmatch(r"#+ `([\w/]+)/`", line)
        elif folder and line.startswith("|"):
            names = re.findall(r"`([^`]+)`", line.split("|")[1])
            modules |= {Path("lib", folder[1], name) for name in names}
    return modules


def architecture_matches_the_tree() -> Iterator[str]:
    page = Path("docs/architecture.md")
    named = modules_in_tables(page.read_text())
    present = {path.with_suffix("") for path in sources("lib")}
    yield from (f"{page}: does not list {module}" for module in sorted(present - named))
    yield from (f"{page}: lists {module}, which is not there" for module in sorted(named - present))


def named_code_exists() -> Iterator[str]:
    """Paths under lib/ and internal names, wherever the manual has them in backticks."""
    words = {word for path in sources("lib") for word in re.findall(r"\w+", path.read_text())}
    for page in sorted(Path("docs").glob("*.md")):
        for name in re.findall(r"`([\w./]+)`", page.read_text()):
            path = Path("lib", name.removeprefix("lib/"))
            is_path = "/" in name and path.parts[1:2] in [(folder,) for folder in FOLDERS]
            if is_path and not (path.exists() or path.with_suffix(".c").exists()):
                yield f"{page}: names {name}, which does not exist"
            if re.fullmatch(r"(gx|GX)_\w+", name) and name not in words:
                yield f"{page}: names {name}, which lib/ does not have"


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links_resolve() -> Iterator[str]:
    for page in PAGES:
        prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
        for name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", prose):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                yield f"{page}: links to {name}{anchor and '#'}{anchor}, which does not exist"


def manual_is_short() -> Iterator[str]:
    words = sum(len(page.read_text().split()) for page in PAGES)
    if words > MOST_WORDS:
        yield f"the pages have {words} words together; cut them to {MOST_WORDS}"


def versions_agree() -> Iterator[str]:
    """These formats each need the version written out. All else takes it from one of them."""
    patterns = {
        "configure.ac": r"AC_INIT\(\[libgpuctx\], \[(.*?)\]",
        "include/gpuctx/types.h": r"_MAJOR (\d+)\n.*_MINOR (\d+)\n.*_PATCH (\d+)",
        "CHANGELOG.md": r"\n## (\S+)",
        "debian/changelog": r"libgpuctx \((.*)-",
        "packaging/conda/recipe.yaml": r"\n  version: (\S+)",
    }
    versions = {}
    for name, pattern in patterns.items():
        found = re.search(pattern, Path(name).read_text())
        versions[name] = ".".join(found.groups()) if found else "no version"
    for name, version in versions.items():
        if version != versions["configure.ac"]:
            yield f"{name}: has {version}, but configure.ac has {versions['configure.ac']}"


def main() -> int:
    rules = [
        includes_point_down,
        folders_are_small,
        public_calls_are_tested,
        architecture_matches_the_tree,
        named_code_exists,
        links_resolve,
        manual_is_short,
        versions_agree,
    ]
    status = 0
    for rule in rules:
        faults = list(rule())
        print(*faults, f"{'FAIL' if faults else 'ok  '}  {rule.__name__}", sep="\n")
        status |= bool(faults)
    return status


if __name__ == "__main__":
    sys.exit(main())
