"""Draws predicted against measured times as SVG, on logarithmic axes."""

import html
import itertools
import math
from typing import NamedTuple

SIDE, LEFT, TOP = 520, 70, 16
COLOURS = ("#0072b2", "#d55e00", "#009e73")  # which the colour-blind can tell apart


class Point(NamedTuple):
    group: str
    name: str
    measured: float
    predicted: float


def scatter(points: list[Point], tolerance: float) -> str:
    """A band marks the predictions that are within `tolerance`, as a share of the measured time."""
    times = [time for point in points for time in (point.measured, point.predicted)]
    low, high = math.log10(min(times) / 1.5), math.log10(max(times) * 1.5)

    def x(time: float) -> float:
        return round(LEFT + SIDE * (math.log10(time) - low) / (high - low), 1)

    def y(time: float) -> float:
        return round(TOP + SIDE - (x(time) - LEFT), 1)

    def text(left: float, top: float, anchor: str, words: str, more: str = "") -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}"{more}>{html.escape(words)}</text>'

    first, last, over, under = 10**low, 10**high, 1 + tolerance, 1 - tolerance
    corners = [(first, first), (first, first * over), (last / over, last), (last, last), (last, last * under)]
    band = " ".join(f"{x(a)},{y(b)}" for a, b in [*corners, (first / under, first)])
    parts = [f'<polygon points="{band}" fill="#dde3ea"/>']
    for power, step in itertools.product(range(math.floor(low), math.ceil(high)), (1, 3)):
        if first <= (tick := step * 10**power) <= last:
            parts.append(f'<path d="M{x(tick)} {TOP}v{SIDE}M{LEFT} {y(tick)}h{SIDE}" stroke="#0002"/>')
            parts.append(text(x(tick), TOP + SIDE + 18, "middle", f"{tick:,g}"))
            parts.append(text(LEFT - 6, round(y(tick) + 4, 1), "end", f"{tick:,g}"))
    parts.append(f'<path d="M{LEFT} {TOP}h{SIDE}v{SIDE}h-{SIDE}zm0 {SIDE}l{SIDE} -{SIDE}" fill="none" stroke="#777"/>')
    parts.append(text(LEFT + SIDE / 2, TOP + SIDE + 40, "middle", "measured, µs"))
    parts.append(text(-TOP - SIDE / 2, 16, "middle", "predicted, µs", ' transform="rotate(-90)"'))

    colours = dict(zip(sorted({point.group for point in points}), itertools.cycle(COLOURS)))
    for point in points:
        title = html.escape(f"{point.name}: {point.measured:.1f} µs measured, {point.predicted:.1f} predicted")
        place = f'cx="{x(point.measured)}" cy="{y(point.predicted)}" fill="{colours[point.group]}"'
        parts.append(f'<circle {place} r="3" opacity=".75"><title>{title}</title></circle>')
    for row, (label, colour) in enumerate([*colours.items(), (f"within {tolerance:.0%}", "#dde3ea")]):
        parts.append(f'<rect x="{LEFT + 12}" y="{TOP + 12 + 20 * row}" width="12" height="12" fill="{colour}"/>')
        parts.append(text(LEFT + 30, TOP + 23 + 20 * row, "start", label))

    size = f'width="{LEFT + SIDE + 24}" height="{TOP + SIDE + 50}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])
