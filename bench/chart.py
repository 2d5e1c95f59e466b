"""Draws cost against threads as SVG: a panel for each work that was measured at every count."""

from __future__ import annotations

import math
from html import escape

from results import Record, amounts

THREADS = [1, 2, 4, 8, 16]
OURS = "libgpuctx"
LEADING = "burst"  # works with this in their names come first
OUR_COLOUR = "#d55e00"
PEER_COLOURS = ["#0072b2", "#009e73", "#8e5ea2", "#56b4e9", "#666666", "#b8a000", "#000000"]
COLUMNS = 2
WIDTH, HEIGHT = 530, 300  # of a panel
LEFT, RIGHT, TOP, BOTTOM = 64, 330, 40, 250  # of its plot
LABEL_HEIGHT = 14

Panel = dict[str, dict[int, Record]]  # by side, then by threads


def panels_of(measurements: list[Record]) -> dict[str, Panel]:
    panels: dict[str, Panel] = {}
    for one in measurements:
        side = panels.setdefault(one["work"], {}).setdefault(one["figure"]["name"], {})
        side[one["threads"]] = one["figure"]
    return {
        work: panel
        for work, panel in sorted(panels.items(), key=lambda item: LEADING not in item[0])
        if all(set(THREADS) <= set(side) for side in panel.values())
    }


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def x_of(threads: int) -> float:
    return LEFT + (RIGHT - LEFT) * THREADS.index(threads) / (len(THREADS) - 1)


def cost_ticks(panel: Panel) -> list[float]:
    """The round numbers around all the costs: 1, 2, 5, 10, or whole decades for a wide range."""
    figures = [figure for side in panel.values() for figure in side.values()]
    low, high = min(one["q1"] for one in figures), max(one["q3"] for one in figures)
    steps = (1,) if high / low > 100 else (1, 2, 5)
    ticks = [step * 10.0**power for power in range(-3, 13) for step in steps]
    first = max(tick for tick in ticks if tick < low)
    last = min(tick for tick in ticks if tick > high)
    return [tick for tick in ticks if first <= tick <= last]


def draw_panel(work: str, panel: Panel) -> list[str]:
    ticks = cost_ticks(panel)

    def y_of(cost: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * math.log(cost / ticks[0], ticks[-1] / ticks[0])

    parts = [text(LEFT, TOP - 16, work, 'font-size="14" font-weight="bold"')]
    for tick in ticks:
        parts.append(f'<path d="M{LEFT} {y_of(tick):.1f}H{RIGHT}" stroke="#ddd"/>')
        parts.append(text(LEFT - 8, y_of(tick) + 4, amounts("ns", tick), 'text-anchor="end"'))
    parts += [text(x_of(n), BOTTOM + 18, str(n), 'text-anchor="middle"') for n in THREADS]
    parts.append(text((LEFT + RIGHT) / 2, BOTTOM + 34, "threads", 'text-anchor="middle"'))

    peers = [name for name in panel if name != OURS]
    label_y = 0.0
    for name, side in sorted(panel.items(), key=lambda item: -item[1][THREADS[-1]]["median"]):
        colour = OUR_COLOUR if name == OURS else PEER_COLOURS[peers.index(name)]
        line = "L".join(f"{x_of(n):.1f} {y_of(side[n]['median']):.1f}" for n in THREADS)
        spreads = "".join(
            f"M{x_of(n):.1f} {y_of(side[n]['q1']):.1f}V{y_of(side[n]['q3']):.1f}" for n in THREADS
        )
        pen = f'fill="none" stroke="{colour}" stroke-width="{3 if name == OURS else 1.5}"'
        parts.append(f'<path d="M{line}{spreads}" {pen}/>')
        label_y = max(y_of(side[THREADS[-1]]["median"]) + 4, label_y + LABEL_HEIGHT)
        parts.append(text(RIGHT + 8, label_y, name, f'fill="{colour}"'))
    return parts


def draw(measurements: list[Record]) -> str:
    panels = panels_of(measurements)
    size = f"{COLUMNS * WIDTH} {max(1, math.ceil(len(panels) / COLUMNS)) * HEIGHT}"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {size}"',
        ' font-family="sans-serif" font-size="12" fill="#222">',
        "<title>Cost of an op on each thread, against threads</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
    ]
    for index, (work, panel) in enumerate(panels.items()):
        row, column = divmod(index, COLUMNS)
        parts.append(f'<g transform="translate({column * WIDTH} {row * HEIGHT})">')
        parts += [*draw_panel(work, panel), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
