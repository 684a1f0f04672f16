"""Draws the ratios in docs/performance.md as docs/images/performance.svg, so that they are written once."""

import html
import math
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
ROW = re.compile(r"(?m)^\| ([^|]+) \|[^|]+\|[^|]+\| ([\d.]+)× \| (?:([\d.]+)×, \w+)? ?\|(?: [\d.]+ \|)?$")
LEFT, WIDTH, LINE, TOP = 400, 400, 22, 48
LEAST, MOST = 0.05, 50
MET, MISSED, PLAIN = "#2f7d5b", "#c2502f", "#7a8794"


def x_of(ratio):
    return LEFT + WIDTH * math.log(min(max(ratio, LEAST), MOST) / LEAST) / math.log(MOST / LEAST)


def bar(y, title, ratio, target):
    colour = PLAIN if target is None else MET if ratio >= target else MISSED
    start, end = sorted((x_of(1), x_of(ratio)))
    yield f'<text x="{LEFT - 10}" y="{y + 12}" text-anchor="end">{html.escape(title.replace("`", ""))}</text>'
    yield f'<rect x="{start:.0f}" y="{y}" width="{max(end - start, 1):.0f}" height="15" fill="{colour}"/>'
    yield f'<text x="{LEFT + WIDTH + 55}" y="{y + 12}" text-anchor="end">{ratio:.2f}×</text>'
    if target is not None:
        yield f'<path d="M{x_of(target):.0f} {y - 2}v19" stroke="#111" stroke-width="2"/>'


def main():
    rows = ROW.findall((DOCS / "performance.md").read_text())
    height = TOP + LINE * len(rows) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 870 {height}" '
        'font-family="sans-serif" font-size="12">',
        f'<rect width="870" height="{height}" fill="#fff"/>',
        f'<text x="{LEFT}" y="16">Ratio to the fastest peer. Marks are targets, and red is a miss.</text>',
    ]
    for ratio in (0.1, 1, 10):
        parts.append(f'<path d="M{x_of(ratio):.0f} {TOP - 6}V{height - 8}" stroke="#ccd"/>')
        parts.append(f'<text x="{x_of(ratio):.0f}" y="{TOP - 10}" text-anchor="middle">{ratio}×</text>')
    for number, (title, ratio, target) in enumerate(rows):
        parts += bar(TOP + LINE * number, title, float(ratio), float(target) if target else None)
    (DOCS / "images" / "performance.svg").write_text("\n".join([*parts, "</svg>\n"]))


if __name__ == "__main__":
    main()
