"""Taking samples, and printing them as the JSON lines of bench/harness."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence


def figure(name: str, samples: Sequence[float]) -> dict[str, object]:
    q1, median, q3 = statistics.quantiles(samples) if len(samples) > 1 else [samples[0]] * 3
    spread = {"median": median, "q1": q1, "q3": q3, "p99": max(samples)}
    return {"samples": len(samples), "name": name, **spread}


def row(
    title: str,
    unit: str,
    ours: Sequence[float],
    own: Sequence[float],
    target: float = 0,
    name: str = "libgpuctx",
    peer: str = "its own allocator",
    goal: str = "within",
) -> None:
    """`target` bounds our cost over the peer's or, with the goal "faster", its cost over ours."""
    aim = {"goal": goal if target else "report", "target": target, "slack": 0, "bytes": 0}
    sides = {"ours": figure(name, ours), "peer": figure(peer, own)}
    line = {"type": "row", "title": title, "unit": unit, **aim, **sides, "note": ""}
    print(json.dumps(line), flush=True)


def fact(name: str, value: str) -> None:
    print(json.dumps({"type": "fact", "name": name, "value": value}), flush=True)


def take_turns(
    allocators: Iterable[str], sample: Callable[[str], float], rounds: int
) -> dict[str, list[float]]:
    """In rotating order, so that drift in the clocks hits all alike. The first round warms up."""
    names = list(allocators)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(1 + rounds):
        for place in range(len(names)):
            name = names[(turn + place) % len(names)]
            times[name].append(sample(name))
    return {name: times[name][1:] for name in names}
