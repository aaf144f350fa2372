"""CPU for each event as a bar chart, in an SVG that reads on light and dark pages."""

from pathlib import Path

WIDTH, LABELS, BARS, ROW = 640, 110, 440, 26


def draw(path: Path, microseconds: dict[str, dict[str, float]]) -> None:
    """`microseconds` is by payload set, and then by gateway."""
    longest = max(value for bars in microseconds.values() for value in bars.values())
    shapes, y = [], 0
    for payload_set, bars in microseconds.items():
        y += ROW + 6
        shapes.append(f'<text x="12" y="{y}" font-weight="600">CPU per stored event, {payload_set} payloads</text>')
        for gateway, value in sorted(bars.items(), key=lambda bar: bar[1]):
            y += ROW
            length, colour = value / longest * BARS, "#2563eb" if gateway == "hook" else "#9ca3af"
            shapes += [
                f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{gateway}</text>',
                f'<rect x="{LABELS}" y="{y - 14}" width="{length:.0f}" height="18" rx="2" fill="{colour}"/>',
                f'<text x="{LABELS + length + 8:.0f}" y="{y}">{value:.1f} µs</text>',
            ]
    frame = f'width="{WIDTH}" height="{y + 20}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="14" fill="#111827">'
    path.write_text("\n".join([svg, f'<rect {frame} rx="6" fill="#fff"/>', *shapes, "</svg>\n"]), encoding="utf-8")
