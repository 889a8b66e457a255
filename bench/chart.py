"""Draws docs/benchmarks.svg from the tables of docs/benchmarks.md. It needs matplotlib."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

_PAGE = Path(__file__).resolve().parent.parent / "docs" / "benchmarks.md"
_OURS, _THEIRS = "#0b7a5c", "#a9b0b8"
# Each panel's title, the start of its table's heading, its column, and where its bars start.
_PANELS = (
    ("Allocate + free on the default stream, ns", "Allocate + free", 1, 0),
    ("Six real traces, ns an event", "Traces, warm", -1, 0),
    ("Smallest limit that works, over the live peak", "Smallest limit", -1, 1),
)


def _column(heading: str, index: int) -> dict[str, str]:
    section = _PAGE.read_text().split(f"\n### {heading}")[1].split("\n#")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("|")]
    return {row[0]: row[index] for row in rows[2:] if row[index] != "-"}


def _draw(axes: Axes, title: str, figures: dict[str, str], start: float) -> None:
    widths = [float(figure) - start for figure in figures.values()]
    colours = [_OURS if name == "Tenure" else _THEIRS for name in figures]
    bars = axes.barh(list(figures), widths, left=start, color=colours)
    axes.bar_label(bars, list(figures.values()), padding=3)
    axes.set_title(title, loc="left", fontsize=10)
    axes.set_xlim(start, start + max(widths) * 1.15)
    axes.set_xticks([start])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def main() -> None:
    # Text stays text, and the same figures give the same file.
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tenure"})
    figure, panels = plt.subplots(1, 3, figsize=(12, 2.5), sharey=True, layout="constrained")
    for axes, (title, heading, index, start) in zip(panels, _PANELS, strict=True):
        _draw(axes, title, _column(heading, index), start)
    panels[0].invert_yaxis()
    figure.savefig(_PAGE.with_suffix(".svg"), metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
