"""The paper's Figures 3, 4, 5 and 7, from a study's results."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from autoctr_cli.core.files import write_file
from autoctr_cli.report.charts import Line, Panel, bar_chart, line_chart
from autoctr_cli.studies.comparison import Point
from autoctr_cli.studies.consistency import Agreement, Findings
from autoctr_cli.studies.importance import Importance

_CEILING = "between seeds, on all rows"
_LOCAL_ROWS = 1_600_000  # the paper draws the local measures for its 2 million rows
_SETTLED = 0.1  # the share of a progress curve that may run off the top of the chart


def local_fidelities(findings: Findings) -> list[Agreement]:
    """The fidelities of the size that is nearest to the paper's."""
    rows = min((each.rows for each in findings.fidelities), key=lambda rows: abs(rows - _LOCAL_ROWS))
    return [each for each in findings.fidelities if each.rows == rows]


def window_centres(findings: Findings) -> list[float]:
    return [start + findings.window / 2 for start in range(len(findings.ceiling.windows))]


def plot_consistency(folder: Path, findings: Findings) -> None:
    for name, panel in consistency_panels(findings).items():
        write_file(folder / f"{name}.svg", line_chart([panel]))


def consistency_panels(findings: Findings) -> dict[str, Panel]:
    top, sizes = findings.ceiling, sorted({each.rows for each in findings.fidelities})
    lines = []
    for strategy, group in itertools.groupby(findings.fidelities, lambda each: each.strategy):
        rows, taus, lows, highs = zip(*((e.rows, e.tau, e.low, e.high) for e in group), strict=True)
        lines.append(Line(strategy, rows, taus, (lows, highs)))
    lines.append(Line(_CEILING, (sizes[0], top.rows), [top.tau] * 2, ([top.low] * 2, [top.high] * 2), True))
    title = f"Rank consistency of {findings.architectures} architectures, with 95% intervals"
    overall = Panel(title, "Training rows", "Kendall's tau-b", lines, [*sizes, top.rows])

    local = local_fidelities(findings)
    named = [*((each.strategy, each) for each in local), (_CEILING, top)]
    on_rows = f"on {local[0].rows:,} training rows"
    lines = [Line(name, window_centres(findings), e.windows, reference=e is top) for name, e in named]
    title = f"Windows of {findings.window} architectures, {on_rows}"
    windows = Panel(title, "True rank of the window's middle", "Kendall's tau-b", lines)
    lines = [Line(name, range(1, len(e.ndcg) + 1), e.ndcg, reference=e is top) for name, e in named]
    ndcg = Panel(f"The top of the ranking, {on_rows}", "k", "NDCG@k", lines)
    return {"global": overall, "windows": windows, "ndcg": ndcg}


def plot_progress(path: Path, points: Sequence[Point]) -> None:
    """One panel for each data set. The points of a curve follow one another."""
    panels = []
    for data, on_data in itertools.groupby(points, lambda point: point.data):
        lines = [_curve(name, list(curve)) for name, curve in itertools.groupby(on_data, lambda p: p.name)]
        high, low = (
            max(line.y[int(_SETTLED * len(line.y))] for line in lines),
            min(line.y[-1] for line in lines),
        )
        top = high + 0.25 * (high - low) if high > low else None
        panels.append(Panel(data, "Architectures tried", "Best validation logloss", lines, top=top))
    write_file(path, line_chart(panels))


def plot_importance(path: Path, importances: Sequence[Importance], trials: int) -> None:
    bars = {f"{each.position}_{each.type}": each.share for each in importances}
    title = f"What the guider learnt from {trials:,} architectures"
    write_file(path, bar_chart(bars, title, "Position and block type", "Share of the gain"))


def _curve(name: str, points: Sequence[Point]) -> Line:
    best = [point.best_valid_logloss for point in points]
    band = [b.mean - (b.sd or 0) for b in best], [b.mean + (b.sd or 0) for b in best]
    return Line(name, [point.trials for point in points], [b.mean for b in best], band)
