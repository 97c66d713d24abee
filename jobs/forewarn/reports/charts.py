"""Matplotlib figures as image addresses. As images, they can carry no markup into a page."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from forewarn_models.statistics.calibration import Bin
from forewarn_models.statistics.estimate import Estimate

# Okabe and Ito's colours, with dashes so that lines also differ in grey print.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#555555"]
GUIDE: dict[str, Any] = {"color": "#999999", "linewidth": 0.8, "linestyle": ":"}
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=COLOURS, linestyle=["-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1))]),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 9.5,
    "font.size": 8.5,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "svg.hashsalt": "forewarn",
    "text.parse_math": False,
}
_WIDTH = 9.6


@dataclass
class Chart:
    panels: list[Axes] = field(default_factory=list)
    address: str = ""


@contextmanager
def chart(count: int, columns: int = 4, height: float = 2.5) -> Iterator[Chart]:
    """Draw on its panels; it then has an address. One legend serves them all."""
    rows, columns = -(-count // columns), min(count, columns)
    with mpl.rc_context(_STYLE):
        figure = Figure((min(_WIDTH, columns * height * 1.9), rows * height + 0.3), layout="constrained")
        drawn = Chart([figure.add_subplot(rows, columns, place + 1) for place in range(count)])
        yield drawn
        entries = {
            name: mark for panel in drawn.panels for mark, name in zip(*panel.get_legend_handles_labels(), strict=True)
        }
        if entries:
            figure.legend(
                entries.values(), entries.keys(), loc="outside lower center", ncols=min(len(entries), 3 * columns)
            )
        content = BytesIO()
        figure.savefig(content, format="svg", dpi=160, metadata={"Date": None, "Creator": None})
    drawn.address = f"data:image/svg+xml;base64,{b64encode(content.getvalue()).decode()}"


def date_axis(panel: Axes) -> None:
    panel.xaxis.set_major_locator(ticks := AutoDateLocator(minticks=2, maxticks=5))
    panel.xaxis.set_major_formatter(ConciseDateFormatter(ticks, show_offset=False))


def bounds(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates], dtype=float).T


def reliability(panels: Mapping[str, Sequence[Bin]]) -> str:
    with chart(len(panels)) as figure:
        for panel, (heading, bins) in zip(figure.panels, panels.items(), strict=True):
            predicted, (value, low, high) = [b.predicted for b in bins], bounds([b.observed for b in bins])
            top = 1.05 * np.nanmax([*predicted, *high])
            panel.plot([0, top], [0, top], **GUIDE)
            panel.vlines(predicted, low, high, linewidth=0.8)
            panel.plot(predicted, value, "o", markersize=3.5)
            panel.set(title=heading, xlabel="Predicted", ylabel="Observed")
    return figure.address
