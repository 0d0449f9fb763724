"""Panels of horizontal bars, as SVG."""

from html import escape

PANEL_WIDTH, PANEL_HEIGHT, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 420, 140, 105, 240, 24
FONT = 'font-family="sans-serif" font-size="13"'


def bar_panels(panels, unit):
    """`panels` maps a title to {name: value}. Each has its own scale, and its first bar is the one in colour."""
    shapes = []
    for number, (title, values) in enumerate(panels.items()):
        left, top = 20 + number % 2 * PANEL_WIDTH, 55 + number // 2 * PANEL_HEIGHT
        shapes.append(f'<text x="{left}" y="{top}" font-weight="bold">{escape(title)}</text>')
        for row, (name, value) in enumerate(values.items()):
            y, length = top + (row + 1) * ROW_HEIGHT, max(BAR_WIDTH * value / max(values.values()), 1)
            colour = "#9aa5ad" if row else "#d9661f"
            shapes += [
                f'<text x="{left}" y="{y}">{escape(name)}</text>',
                f'<rect x="{left + LABEL_WIDTH}" y="{y - 13}" width="{length:.1f}" height="17" fill="{colour}"/>',
                f'<text x="{left + LABEL_WIDTH + length + 6:.1f}" y="{y}">{value:.3g}</text>',
            ]
    width, height = 20 + 2 * PANEL_WIDTH, 40 + (len(panels) + 1) // 2 * PANEL_HEIGHT
    head = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {FONT}>',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="20" y="26" fill="#555">{escape(unit)}; less is better</text>',
    ]
    return "\n".join([*head, *shapes, "</svg>\n"])
