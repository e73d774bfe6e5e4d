"""Draws the ratios in docs/performance.md. Run `python -m benchmarks.chart` after changing them."""

import re
from html import escape
from math import log10
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/performance.md"
PICTURE = PAGE.with_suffix(".svg")

_ROW = re.compile(r"^\| ([^|]+) \|[^|]+\|[^|]+\| ([\d.]+)x \| (?:([\d.]+)x )\|", re.MULTILINE)
_TABLE = re.compile(
    r"^\| ([^|]+) \|[^|]+\| ([^|]+?)(?: per second)? \| Ratio \| Target .*\n((?:\|.*\n)*)",
    re.MULTILINE,
)
_TICKS = (0.1, 1, 10)
_LEFT, _DECADE, _LINE, _WIDTH = 330, 140, 20, 760
_STYLE = """text { font: 13px sans-serif; fill: #222 } .peer { font-weight: bold }
.end { text-anchor: end } .middle { text-anchor: middle } line { stroke: #ddd }
.ahead { fill: #2b7bba } .behind { fill: #e08a2e } .target { stroke: #222; stroke-width: 2 }"""


def _x(ratio: float) -> int:
    return round(_LEFT + _DECADE * log10(ratio / _TICKS[0]))


def _bar(y: int, work: str, ratio: str, target: str) -> str:
    left, right = sorted((_x(1), _x(float(ratio))))
    side, mark = "ahead" if float(ratio) >= 1 else "behind", _x(float(target))
    return (
        f'<text class="end" x="{_LEFT - 30}" y="{y}">{escape(work.replace("`", ""))}</text>'
        f'<rect class="{side}" x="{left}" y="{y - 12}" width="{right - left}" height="14"/>'
        f'<line class="target" x1="{mark}" x2="{mark}" y1="{y - 14}" y2="{y + 4}"/>'
        f'<text x="{max(right, mark) + 6}" y="{y}">{ratio}x</text>'
    )


def draw(page: str) -> str:
    shapes, y = [], 2 * _LINE
    for work, peer, rows in _TABLE.findall(page):
        y += _LINE + 6
        shapes.append(f'<text class="peer" x="10" y="{y}">{escape(f"{work} · {peer}")}</text>')
        shapes += [_bar(y := y + _LINE, *found) for found in _ROW.findall(rows)]
    grid = [
        f'<line x1="{_x(tick)}" x2="{_x(tick)}" y1="{2 * _LINE + 6}" y2="{y + 8}"/>'
        f'<text class="middle" x="{_x(tick)}" y="{2 * _LINE}">{tick}x</text>'
        for tick in _TICKS
    ]
    title = "Speed, as a multiple of the peer's. A black mark is the target."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + _LINE}">',
            f'<style>{_STYLE}</style><rect width="100%" height="100%" fill="white"/>',
            f'<text x="10" y="18">{title}</text>',
            *grid,
            *shapes,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    PICTURE.write_text(draw(PAGE.read_text()))
