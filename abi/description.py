"""Edits abidw's description of the library, from stdin to stdout, so that abidiff judges it well.

public HEADERS   Keeps only what the headers in this folder show to a program.
seen-by RECORD   Keeps only what a program that was built against this description can notice.
"""

from __future__ import annotations

import argparse
import re
import sys
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element


def defined_structs(corpus: Element) -> list[Element]:
    """The structs and unions that have a name and a layout."""
    return [
        node
        for node in corpus.iterfind("abi-instr/*")
        if node.tag in ("class-decl", "union-decl")
        and "is-declaration-only" not in node.attrib
        and "is-anonymous" not in node.attrib
    ]


def hide_private_structs(corpus: Element, headers: Path) -> None:
    """abidw knows a header only by its base name, so it takes the structs of lib/*/event.h for
    public ones. What the public headers define is the rule here."""
    text = "".join(path.read_text() for path in headers.iterdir())
    public = set(re.findall(r"\b(?:struct|union)\s+(\w+)\s*\{", text))
    for struct in defined_structs(corpus):
        if struct.get("name") not in public:
            del struct[:], struct.attrib["size-in-bits"]
            struct.text = None
            struct.set("is-declaration-only", "yes")


def drop_unreachable_types(corpus: Element) -> None:
    types = {node.get("id"): node for node in corpus.iterfind("abi-instr/*[@id]")}
    reached = set(corpus.iterfind("abi-instr/*[@elf-symbol-id]"))
    unvisited = list(reached)
    while unvisited:
        for part in unvisited.pop().iter():
            for key in ("type-id", "naming-typedef-id"):
                used = types.get(part.get(key, ""))
                if used is not None and used not in reached:
                    reached.add(used)
                    unvisited.append(used)
    for unit in corpus.findall("abi-instr"):
        unit[:] = [node for node in unit if node in reached]
        if len(unit) == 0:
            corpus.remove(unit)


def cut_to_size(struct: Element, bits: int) -> None:
    if int(struct.attrib["size-in-bits"]) > bits:
        struct.set("size-in-bits", str(bits))
        struct[:] = [one for one in struct if int(one.get("layout-offset-in-bits", 0)) < bits]


def hide_growth(corpus: Element, record: Element) -> None:
    """A program's `struct_size` keeps the library off the members that came later. abidiff has a
    suppression for such members, but it hides a struct's other changes too."""
    for old in defined_structs(record):
        name = old.get("name")
        now = [struct for struct in defined_structs(corpus) if struct.get("name") == name]
        if not now:  # abidiff thinks it harmless when a struct becomes opaque
            sys.exit(f"struct {name} is no longer public")
        first = old.find("data-member/var-decl")
        if first is not None and first.get("name") == "struct_size":
            for struct in now:
                cut_to_size(struct, int(old.attrib["size-in-bits"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("edit", choices=["public", "seen-by"])
    parser.add_argument("path", type=Path)
    args = parser.parse_args()
    corpus = ElementTree.parse(sys.stdin).getroot()
    if args.edit == "public":
        hide_private_structs(corpus, args.path)
    else:
        hide_growth(corpus, ElementTree.parse(args.path).getroot())
    drop_unreachable_types(corpus)
    ElementTree.indent(corpus)
    # Written as abidw writes it: abidiff knows the format by its first characters.
    print(ElementTree.tostring(corpus, encoding="unicode").replace('"', "'").replace(" />", "/>"))


if __name__ == "__main__":
    main()
