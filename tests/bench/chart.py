"""The README's chart: two bars for each figure. It has no background, and its colours suit light and dark."""

from collections.abc import Sequence
from html import escape

from tables import Figure

WIDTH, BARS_X, BAR_WIDTH_MAX = 760, 215, 350
HEADING_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 34, 42, 14
# Mid tones, since the page's theme need not be the one that the browser reports to an image.
INK, THEIRS, OURS = "#768390", "#98a2ad", "#2f81f7"


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(text)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.1f}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'


def _row(figure: Figure, top: int) -> list[str]:
    parts = [
        _text(BARS_X - 12, top + 20, figure.case, 'text-anchor="end"'),
        _text(
            WIDTH - 8,
            top + 22,
            figure.ratio,
            f'text-anchor="end" font-size="19" font-weight="700" fill="{OURS}"',
        ),
    ]
    for value, colour, y in zip(figure.values, (THEIRS, OURS), (top, top + BAR_HEIGHT + 2), strict=True):
        width = max(BAR_WIDTH_MAX * value / max(figure.values), 1)
        parts += [
            _bar(BARS_X, y, width, colour),
            _text(BARS_X + width + 6, y + 11, figure.text(value), 'font-size="12"'),
        ]
    return parts


def draw(figures: Sequence[Figure], caption: str) -> str:
    parts = [_bar(WIDTH - 205, 9, BAR_HEIGHT, THEIRS), _text(WIDTH - 186, 21, "ZooKeeper")]
    parts += [_bar(WIDTH - 90, 9, BAR_HEIGHT, OURS), _text(WIDTH - 71, 21, "Rookery")]
    top = 0
    for heading, is_rate in (
        ("Throughput: longer is better", True),
        ("A million nodes: shorter is better", False),
    ):
        parts.append(_text(BARS_X, top + 21, heading, 'font-weight="700"'))
        top += HEADING_HEIGHT
        for figure in (figure for figure in figures if figure.is_rate == is_rate):
            parts += _row(figure, top)
            top += ROW_HEIGHT
    parts.append(_text(WIDTH / 2, top + 14, caption, 'text-anchor="middle" font-size="12"'))
    summary = "Rookery against ZooKeeper. " + "; ".join(f"{each.case}: {each.ratio}" for each in figures)
    size = f'width="{WIDTH}" height="{top + 24}" viewBox="0 0 {WIDTH} {top + 24}"'
    style = f'font-family="system-ui, sans-serif" font-size="14" fill="{INK}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style} role="img">'
    return "\n".join([head, f"<title>{escape(summary)}</title>", *parts, "</svg>\n"])
