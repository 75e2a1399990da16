"""Line and bar charts as SVG files."""

import contextlib
import itertools
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from autoctr_cli.files import replacing

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "autoctr",  # the same chart gives the same file
    "text.parse_math": False,  # a `$` in a user's name stays a `$`
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}
_DASHES = ("solid", "dashdot", "dotted")


@dataclass(frozen=True)
class Line:
    name: str
    x: Sequence[float]
    y: Sequence[float]
    band: tuple[Sequence[float], Sequence[float]] | None = None
    reference: bool = False  # drawn in grey, as what the other lines are measured against


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_ticks: Sequence[int] = ()  # a logarithmic x axis with these ticks, and a marker on each point
    top: float | None = None


def line_chart(path: Path, panels: Sequence[Panel]) -> None:
    """The panels lie one above the other. A name has the same look in all of them."""
    names = dict.fromkeys(line.name for panel in panels for line in panel.lines if not line.reference)
    looks = dict(zip(names, itertools.cycle(itertools.product(_DASHES, range(10)))))
    with _figure(path, len(panels), 4.0) as all_axes:
        for axes, panel in zip(all_axes, panels, strict=True):
            handles = []
            for line in panel.lines:
                dashes, number = ("dashed", None) if line.reference else looks[line.name]
                colour = "dimgrey" if number is None else f"C{number}"
                marked = len(line.x) == 1 or (panel.log_ticks and not line.reference)
                handles += axes.plot(line.x, line.y, color=colour, ls=dashes, marker="o" if marked else "")
                if line.band:
                    axes.fill_between(line.x, *line.band, color=colour, alpha=0.12, linewidth=0)
            if panel.log_ticks:
                axes.set_xscale("log")
                axes.minorticks_off()
                axes.set_xticks(panel.log_ticks, [f"{tick:,}" for tick in panel.log_ticks])
            else:
                axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
            axes.set(title=_printable(panel.title), xlabel=panel.x_label, ylabel=panel.y_label)
            if panel.top is not None:
                lowest = min(min(line.band[0] if line.band else line.y) for line in panel.lines)
                axes.set_ylim(lowest - 0.05 * (panel.top - lowest), panel.top)
            legend = [_printable(line.name) for line in panel.lines]
            axes.legend(handles, legend, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def bar_chart(path: Path, bars: Mapping[str, float], title: str, x_label: str, y_label: str) -> None:
    with _figure(path, 1, 4.0) as (axes,):
        axes.bar(range(len(bars)), list(bars.values()))
        axes.set_xticks(range(len(bars)), [_printable(name) for name in bars], rotation=60, ha="right")
        axes.set(title=_printable(title), xlabel=x_label, ylabel=y_label)


@contextlib.contextmanager
def _figure(path: Path, panels: int, height: float) -> Iterator[list[Axes]]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text
        figure = Figure((6.4, height * panels))
        yield list(figure.subplots(panels, squeeze=False, gridspec_kw={"hspace": 0.35})[:, 0])
        with replacing(path) as file:
            figure.savefig(file, format="svg", bbox_inches="tight", metadata={"Date": None})


def _printable(text: str) -> str:
    """XML cannot hold control characters."""
    return re.sub(r"[\x00-\x1f]", " ", text)
