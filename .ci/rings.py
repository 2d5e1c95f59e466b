"""Usage: rings.py OBJECT-FOLDER

Checks, from the symbols of lib/'s objects, that no files use each other in a ring, and that a
folder uses only itself and those before it.
"""

import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from structure import FOLDERS

# The one way up: see lib/base/lifecycle.h.
HANDED_DOWN = "gx_lifecycle"


def symbols(path: Path, option: str) -> set[str]:
    command = ["nm", "--extern-only", "--format=just-symbols", option, str(path)]
    return set(subprocess.check_output(command, text=True).split())


def uses(objects: Path) -> dict[Path, set[Path]]:
    """For each source that this build compiled, the sources whose symbols it needs."""
    compiled = {}
    for source in sorted(Path("lib").rglob("*.c")):
        found = objects / source.parent.relative_to("lib") / ".libs" / f"libgx_la-{source.stem}.o"
        if found.exists():
            compiled[source] = found
        elif source.parent.name != "cuda":
            sys.exit(f"{found} has not been built")
    homes = {
        name: source
        for source, found in compiled.items()
        for name in symbols(found, "--defined-only") - {HANDED_DOWN}
    }
    return {
        source: {homes[name] for name in symbols(found, "--undefined-only") if name in homes}
        for source, found in compiled.items()
    }


def main() -> int:
    graph = uses(Path(sys.argv[1]))
    faults = [
        f"{source} uses {other}, whose folder comes after its own"
        for source, others in graph.items()
        for other in sorted(others)
        if FOLDERS.index(other.parts[1]) > FOLDERS.index(source.parts[1])
    ]
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as ring:
        faults.append("a ring: " + " uses ".join(map(str, reversed(ring.args[1]))))
    print(*faults, f"{'FAIL' if faults else 'ok  '}  no_rings in {len(graph)} files", sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
