"""Audits as a picture: a grid of verdicts for each, side by side."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from .run import Document, title

FILE_TYPES = FigureCanvasBase.get_supported_filetypes()

# Blue against orange, which colour-blind readers can tell apart. Fill, ink, meaning.
_VERDICTS = {
    "rounded": ("#1f6fb2", "white", "rounded: exact, rounded once"),
    "fp32": ("#b5d8f0", "black", "fp32: as good as float32"),
    "wrong": ("#f0954a", "black", "wrong: worse than float32"),
    "missing": ("#eeeeee", "black", "missing: no kernel"),
}


def plot(documents: Sequence[Document], path: Path) -> None:
    ops = list(dict.fromkeys(row["op"] for it in documents for row in it["results"]))
    size = (max(2 + 2.6 * len(documents), 5.8), 1.6 + 0.26 * len(ops))
    figure = Figure(figsize=size, dpi=130, layout="constrained")
    panels = figure.subplots(1, len(documents), sharey=True, squeeze=False)[0]
    for axes, document in zip(panels, documents, strict=True):
        _draw(axes, document, ops)
    figure.legend(
        handles=[Patch(color=fill, label=meaning) for fill, _, meaning in _VERDICTS.values()],
        title="Numbers: the share of elements misrounded on ordinary data",
        loc="outside lower center",
        ncols=2 if len(documents) == 1 else 4,
        frameon=False,
        fontsize=8.5,
        title_fontsize=8.5,
    )
    figure.savefig(path)


def _draw(axes: Axes, document: Document, ops: list[str]) -> None:
    rows = document["results"]
    columns = list(dict.fromkeys((row["dtype"], row["direction"]) for row in rows))
    for row in rows:
        x, y = columns.index((row["dtype"], row["direction"])), ops.index(row["op"])
        fill, ink, _ = _VERDICTS[row["verdict"]]
        axes.add_patch(Rectangle((x - 0.48, y - 0.45), 0.96, 0.9, color=fill, linewidth=0))
        if (share := row["ordinary_misrounded"]) is not None:
            label = "<1%" if 0 < share < 0.01 else f"{share:.0%}"
            axes.text(x, y, label, color=ink, ha="center", va="center_baseline", fontsize=8.5)
    axes.set_title(title(document).replace(" on ", "\n", 1), fontsize=10, parse_math=False)
    axes.set(xlim=(-0.6, len(columns) - 0.4), ylim=(len(ops) - 0.5, -0.5), frame_on=False)
    axes.set_xticks(range(len(columns)), ["\n".join(column) for column in columns], fontsize=7.5)
    axes.set_yticks(range(len(ops)), ops, fontsize=9)
    axes.xaxis.tick_top()
    axes.tick_params(length=0)
