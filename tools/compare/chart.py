"""A chart of paired bars, as SVG."""

import math
from html import escape

COLOURS = ("#1f6fb2", "#b9bec5")
LEFT, WIDTH, TOP, ROW = 290, 440, 56, 20


def bar_chart(title: str, names: tuple[str, str], bars: dict[str, tuple[float, float]]) -> str:
    end = math.ceil(max(max(pair) for pair in bars.values()))
    bottom = TOP + ROW * len(bars)
    parts = [f'<text x="10" y="20" font-size="14" font-weight="bold">{escape(title)}</text>']
    for i, name in enumerate(names):
        parts.append(f'<rect x="{LEFT + 80 * i}" y="32" width="10" height="10" fill="{COLOURS[i]}"/>')
        parts.append(f'<text x="{LEFT + 80 * i + 14}" y="41">{escape(name)}</text>')
    for row, (label, pair) in enumerate(bars.items()):
        y = TOP + ROW * row
        parts.append(f'<text x="{LEFT - 8}" y="{y + 12}" text-anchor="end">{escape(label)}</text>')
        for i, value in enumerate(pair):
            size = f'width="{WIDTH * value / end:.1f}" height="8"'
            parts.append(f'<rect x="{LEFT}" y="{y + 8 * i}" {size} fill="{COLOURS[i]}"/>')
    for tick in range(0, end + 1, math.ceil(end / 10)):
        x = round(LEFT + WIDTH * tick / end)
        parts.append(f'<path d="M{x} {TOP - 4}V{bottom}" stroke="black" opacity="0.3"/>')
        parts.append(f'<text x="{x}" y="{bottom + 14}" text-anchor="middle">{tick}</text>')
    frame = f'width="{LEFT + WIDTH + 20}" height="{bottom + 24}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="11">'
    return "\n".join([start, f'<rect {frame} fill="white"/>', *parts, "</svg>\n"])
