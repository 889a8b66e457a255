"""Tables that keep each row on one line, by leaving out columns where the terminal is narrow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from tenure._trace.text import legible

_GAP = "  "
_CUT = "..."
# A column of words is cut to this width before any column is left out.
_NARROWEST_WORDS = 14
_LONGEST_CELL = 1000


@dataclass(frozen=True)
class Column:
    heading: str
    need: int
    """Columns that are needed least are left out first."""
    is_words: bool = False
    """Users' text, which may be cut. Other cells are shown whole or not at all."""
    is_number: bool = False
    keeps_end: bool = False
    """It is cut at its start, as suits a path."""


def lay_out(
    columns: Sequence[Column],
    rows: Sequence[Mapping[str, str]],
    width: int | None,
    encoding: str,
    styles: Mapping[tuple[str, str], str],
) -> list[Text]:
    """The headings, then the rows. Empty columns are left out. `styles` go by heading and text."""
    cells = {
        column: [column.heading, *(_plain(row.get(column.heading, ""), encoding) for row in rows)]
        for column in columns
        if any(row.get(column.heading) for row in rows)
    }
    widths = {column: max(map(cell_len, texts)) for column, texts in cells.items()}
    if width is not None:
        widths = _fitted(widths, width)

    lines = []
    for index in range(1 + len(rows)):
        texts = {column: cells[column][index] for column in widths}
        line = Text(_GAP, style="" if index else "bold").join(
            Text(_padded(text, column, widths[column]), styles.get((column.heading, text), ""))
            for column, text in texts.items()
        )
        line.rstrip()
        lines.append(line)
    return lines


def _plain(text: str, encoding: str) -> str:
    return legible(text, _LONGEST_CELL).encode(encoding, "backslashreplace").decode(encoding)


def _fitted(wanted: dict[Column, int], width: int) -> dict[Column, int]:
    widths = {
        column: min(cells, _NARROWEST_WORDS) if column.is_words else cells
        for column, cells in wanted.items()
    }

    def spare() -> int:
        return width - sum(widths.values()) - len(_GAP) * (len(widths) - 1)

    while spare() < 0 and len(widths) > 1:
        del widths[min(widths, key=lambda column: column.need)]
    for column in sorted(widths, key=lambda column: -column.need):
        widths[column] = min(wanted[column], widths[column] + max(spare(), 0))
    return widths


def _padded(text: str, column: Column, width: int) -> str:
    if cell_len(text) > width and column.keeps_end:
        text = _CUT + set_cell_size(text[::-1], width - len(_CUT))[::-1]
    elif cell_len(text) > width:
        text = set_cell_size(text, width - len(_CUT)) + _CUT
    padding = " " * (width - cell_len(text))
    return padding + text if column.is_number else text + padding
