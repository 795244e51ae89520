"""Draws each case's speed against its arithmetic intensity, under the machine's two limits."""

import math
from collections.abc import Sequence
from html import escape

from contenders import Result

WIDTH, HEIGHT, MARGIN = 760, 460, 60
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"]


def roofline_svg(results: Sequence[Result], peak_flops: float, peak_bytes: float) -> str:
    def x_of(intensity: float) -> float:
        return MARGIN + (WIDTH - 2 * MARGIN) * (math.log10(intensity) + 1) / 5

    def y_of(flops: float) -> float:
        decades = math.log10(flops / peak_flops) + 3
        return HEIGHT - MARGIN - (HEIGHT - 2 * MARGIN) * max(decades, 0) / 3.5

    def label(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="middle" {style}>{escape(words)}</text>'

    corners = [(0.1, 0.1 * peak_bytes), (peak_flops / peak_bytes, peak_flops), (1e4, peak_flops)]
    roof = " ".join(f"{x_of(x):.1f},{y_of(y):.1f}" for x, y in corners)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<polyline points="{roof}" fill="none" stroke="black"/>',
        label(WIDTH / 2, HEIGHT - 15, "FLOP per byte"),
        label(MARGIN / 2, MARGIN - 10, "GFLOP/s"),
    ]
    parts += [label(x_of(10**e), HEIGHT - MARGIN + 20, f"{10**e:g}") for e in range(-1, 5)]
    speeds = [peak_flops / 10**e for e in range(4)]
    parts += [label(MARGIN / 2, y_of(speed) + 4, f"{speed / 1e9:.3g}") for speed in speeds]
    for index, name in enumerate(dict.fromkeys(n for result in results for n in result.seconds)):
        fill = f'fill="{COLOURS[index % len(COLOURS)]}"'
        parts.append(label(MARGIN * 2 + 110 * index, 25, name, fill))
        for result in results:
            case = result.case
            if name in result.seconds and case["flops"] > 0:
                x, y = (
                    x_of(case["flops"] / case["bytes"]),
                    y_of(case["flops"] / result.seconds[name]),
                )
                title = f"<title>{escape(case['name'])}</title>"
                parts.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="3.5" {fill}>{title}</circle>')
    return "\n".join([*parts, "</svg>\n"])
