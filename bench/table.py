"""Results as a Markdown table, printed a row at a time."""


class Table:
    def __init__(self, *headings: str) -> None:
        self._widths = [max(len(heading), 9) for heading in headings]
        self.row(*headings)
        self.row(*("-" * width for width in self._widths))

    def row(self, *cells: str | float) -> None:
        padded = (_text(cell).ljust(width) for cell, width in zip(cells, self._widths, strict=True))
        print("|", " | ".join(padded), "|", flush=True)


def _text(cell: str | float) -> str:
    if isinstance(cell, str):
        return cell
    return f"{cell:,.{0 if cell >= 100 else 1 if cell >= 10 else 2}f}"
