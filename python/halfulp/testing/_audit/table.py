"""An audit as a table for the terminal."""

from collections import Counter

from rich import box
from rich.table import Table
from rich.text import Text

from .._report import percentage
from .run import Document, title

_STYLES = {"rounded": "green", "fp32": "cyan", "wrong": "bold red", "missing": "dim"}


def table(document: Document) -> Table:
    counts = Counter(row["verdict"] for row in document["results"])
    result = Table(
        title=Text(title(document), "bold"),
        caption=", ".join(f"{counts[verdict]} {verdict}" for verdict in _STYLES),
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        show_edge=False,
    )
    for name in ("op", "dtype", "direction", "verdict"):
        result.add_column(name, no_wrap=True)
    for name in ("misrounded\n(ordinary)", "worst\nulps"):
        result.add_column(name, no_wrap=True, justify="right")
    result.add_column("likely cause", overflow="fold")
    for row in document["results"]:
        share, ulps = row["ordinary_misrounded"], row["worst_ulps"]
        result.add_row(
            row["op"],
            row["dtype"],
            row["direction"],
            Text(row["verdict"], _STYLES[row["verdict"]]),
            "" if share is None else percentage(share),
            "" if ulps is None else f"{ulps:.0e}" if ulps > 99999 else str(ulps),
            Text(row["cause"] or ""),
        )
    return result
