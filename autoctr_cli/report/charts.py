"""Draw line, bar and Pareto-front charts as SVG."""

import contextlib
import io
import itertools
import math
import re
import statistics
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullFormatter

_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "autoctr",  # the same chart gives the same file
    "text.parse_math": False,  # a `$` in a user's name stays a `$`
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
}
Point = tuple[float, float]
_NAME_PIXELS = 25  # the least distance between two named points, so that their names do not overlap
_COLOUR_COUNT = 10  # in matplotlib's default cycle
_BOTTOM_MARGIN = 0.05  # below the lowest point of a panel that has a fixed top, as a share of its range
_FRONT_MARGIN = 0.15  # above and below the Pareto front, as a share of its range
_PANEL_WIDTH = 6.4  # in inches
_PANEL_HEIGHT = 4.0  # in inches
_DASHES = ("solid", "dashdot", "dotted")
_DOTS: dict[str, Any] = {"ls": "", "marker": "o", "markersize": 5, "alpha": 0.7, "markeredgewidth": 0}
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
_BELOW: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.15), "ncols": 2}


@dataclass(frozen=True)
class Line:
    """A named series of points, with an optional band around it."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    band: tuple[Sequence[float], Sequence[float]] | None = None
    reference: bool = False  # drawn in grey, as what the other lines are measured against
    dots: bool = False  # its points are not joined


@dataclass(frozen=True)
class Panel:
    """Lines on one pair of axes."""

    title: str
    x_label: str
    y_label: str
    lines: Sequence[Line]
    log_ticks: Sequence[int] = ()  # a logarithmic x axis with these ticks, and a marker on each point
    top: float | None = None  # the upper end of the y axis; by default all points fit
    marked: bool = False  # whether each point has a marker


def line_chart(panels: Sequence[Panel], legend_below: bool = False) -> str:
    """Draw the panels one above the other. Lines of the same name look the same in all of them."""
    names = dict.fromkeys(line.name for panel in panels for line in panel.lines if not line.reference)
    colours = [f"C{number}" for number in range(_COLOUR_COUNT)]
    looks = dict(zip(names, itertools.cycle(itertools.product(_DASHES, colours))))
    with _figure(len(panels)) as all_axes:
        for axes, panel in zip(all_axes, panels, strict=True):
            handles = []
            for line in panel.lines:
                dashes, colour = ("dashed", "dimgrey") if line.reference else looks[line.name]
                handles += _draw_line(axes, panel, line, dashes, colour)
            _format_axes(axes, panel)
            legend = [printable(line.name) for line in panel.lines]
            axes.legend(handles, legend, frameon=False, **(_BELOW if legend_below else _BESIDE))
        return _svg(all_axes[0])


def _draw_line(axes: Axes, panel: Panel, line: Line, dashes: str, colour: str) -> list[Any]:
    """Draw one line of the panel with its band, and return its handles for the legend."""
    marked = len(line.x) == 1 or ((panel.log_ticks or panel.marked) and not line.reference)
    marker = "o" if marked else ""
    look = _DOTS if line.dots else {"ls": dashes, "marker": marker}
    handles = axes.plot(line.x, line.y, color=colour, **look)
    if line.band:
        axes.fill_between(line.x, *line.band, color=colour, alpha=0.12, linewidth=0)
    return handles


def _format_axes(axes: Axes, panel: Panel) -> None:
    """Set the panel's ticks, labels and vertical range."""
    if panel.log_ticks:
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.set_xticks(panel.log_ticks, [f"{tick:,}" for tick in panel.log_ticks])
    else:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    axes.set(title=printable(panel.title), xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.top is not None:
        lowest = min(min(line.band[0] if line.band else line.y) for line in panel.lines)
        axes.set_ylim(lowest - _BOTTOM_MARGIN * (panel.top - lowest), panel.top)


def front_chart(front: Mapping[str, Point], others: Sequence[Point], x_label: str, y_label: str) -> str:
    """Draw the named points of a Pareto front as steps, over a logarithmic x axis.

    The `others` are grey dots, and those far above the front are cut off.
    """
    with _figure(1) as (axes,):
        xs, ys = zip(*front.values(), strict=True)
        axes.scatter([x for x, _ in others], [y for _, y in others], s=12, color="darkgrey")
        axes.step(xs, ys, where="post", marker="o")
        top = max(*ys, statistics.median(y for _, y in (*others, *front.values())))
        margin = _FRONT_MARGIN * (top - min(ys))
        if margin:
            axes.set_ylim(min(ys) - margin, top + margin)
        axes.set(xscale="log", title="The Pareto front", xlabel=x_label, ylabel=y_label)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set(major_formatter=EngFormatter(sep=""), minor_formatter=NullFormatter())
        axes.autoscale_view()
        named: list[Any] = []
        for name, point in reversed([*front.items()]):  # of names that would collide, the better one stays
            pixel = axes.transData.transform(point)
            if all(math.dist(pixel, other) > _NAME_PIXELS for other in named):
                axes.annotate(printable(name), point, (-4, -12), textcoords="offset points", ha="right")
                named.append(pixel)
        return _svg(axes)


def bar_chart(bars: Mapping[str, float], title: str, x_label: str, y_label: str) -> str:
    """Draw a vertical bar for each name, in the given order."""
    with _figure(1) as (axes,):
        axes.bar(range(len(bars)), list(bars.values()))
        axes.set_xticks(range(len(bars)), [printable(name) for name in bars], rotation=60, ha="right")
        axes.set(title=printable(title), xlabel=x_label, ylabel=y_label)
        return _svg(axes)


@contextlib.contextmanager
def _figure(panels: int) -> Iterator[list[Axes]]:
    """Yield the axes of a new figure, from top to bottom, while this module's style is in force."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the viewer's fonts draw the text
        figure = Figure((_PANEL_WIDTH, _PANEL_HEIGHT * panels))
        yield list(figure.subplots(panels, squeeze=False, gridspec_kw={"hspace": 0.35})[:, 0])


def _svg(axes: Axes) -> str:
    text = io.StringIO()
    cast(Figure, axes.figure).savefig(text, format="svg", bbox_inches="tight", metadata={"Date": None})
    return text.getvalue()


def printable(text: str) -> str:
    """Replace control characters by spaces, because XML cannot hold them."""
    return re.sub(r"[\x00-\x1f]", " ", text)
