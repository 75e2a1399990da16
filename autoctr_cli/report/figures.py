"""The paper's Figures 3, 4 and 5, as the panels of charts."""

import itertools

from autoctr_cli.report.charts import Line, Panel
from autoctr_cli.studies.comparison import Spread
from autoctr_cli.studies.consistency import Findings

_CEILING = "between seeds, on all rows"
_LOCAL_ROWS = 1_600_000  # the paper draws the local measures for its 2 million rows
_EARLY = 0.1  # the share of a progress curve that may run off the top of the chart


def consistency_panels(findings: Findings) -> dict[str, Panel]:
    top, sizes = findings.ceiling, sorted({each.rows for each in findings.fidelities})
    lines = []
    for strategy, group in itertools.groupby(findings.fidelities, lambda each: each.strategy):
        rows, taus, lows, highs = zip(*((e.rows, e.tau, e.low, e.high) for e in group), strict=True)
        lines.append(Line(strategy, rows, taus, (lows, highs)))
    lines.append(Line(_CEILING, (sizes[0], top.rows), [top.tau] * 2, ([top.low] * 2, [top.high] * 2), True))
    title = f"Rank consistency of {findings.architectures} architectures, with 95% intervals"
    overall = Panel(title, "Training rows", "Kendall's tau-b", lines, [*sizes, top.rows])

    size = min((each.rows for each in findings.fidelities), key=lambda rows: abs(rows - _LOCAL_ROWS))
    named = [*((each.strategy, each) for each in findings.fidelities if each.rows == size), (_CEILING, top)]
    on_rows = f"on {size:,} training rows"
    lines = [Line(name, findings.window_centres, e.windows, reference=e is top) for name, e in named]
    title = f"Windows of {findings.window} architectures, {on_rows}"
    windows = Panel(title, "True rank of the window's middle", "Kendall's tau-b", lines)
    lines = [Line(name, range(1, len(e.ndcg) + 1), e.ndcg, reference=e is top) for name, e in named]
    ndcg = Panel(f"The top of the ranking, {on_rows}", "k", "NDCG@k", lines)
    return {"global": overall, "windows": windows, "ndcg": ndcg}


def progress_panel(data: str, curves: dict[str, dict[int, Spread]]) -> Panel:
    lines = []
    for name, curve in curves.items():
        best = curve.values()
        band = [b.mean - (b.sd or 0) for b in best], [b.mean + (b.sd or 0) for b in best]
        lines.append(Line(name, list(curve), [b.mean for b in best], band))
    high, low = max(line.y[int(_EARLY * len(line.y))] for line in lines), min(line.y[-1] for line in lines)
    top = high + 0.25 * (high - low) if high > low else None
    return Panel(data, "Architectures tried", "Best validation logloss", lines, top=top)
