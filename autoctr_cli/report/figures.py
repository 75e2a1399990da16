"""Lay out the studies' results as chart panels, in the form of the AutoCTR paper's Figures 3, 4 and 5."""

import itertools

from autoctr_cli.report.charts import Line, Panel
from autoctr_cli.studies.comparison import Spread
from autoctr_cli.studies.consistency import Findings

_CEILING = "between seeds, on all rows"
_LOCAL_ROWS = 1_600_000  # the paper draws the local measures for its 2 million rows, of which 80% train
_EARLY_SHARE = 0.1  # of a progress curve, which may run off the top of the chart
_HEADROOM = 0.25  # above the rest of the curves, as a share of their range


def consistency_panels(findings: Findings) -> dict[str, Panel]:
    """Return the panels of a rank-consistency study, under the names of their files."""
    return {"global": _overall_panel(findings), **_local_panels(findings)}


def _overall_panel(findings: Findings) -> Panel:
    """Plot each fidelity's rank correlation with full training against its number of training rows."""
    ceiling = findings.ceiling
    sizes = sorted({fidelity.rows for fidelity in findings.fidelities})
    lines = []
    for strategy, group in itertools.groupby(findings.fidelities, lambda fidelity: fidelity.strategy):
        points = [(fidelity.rows, fidelity.tau, fidelity.low, fidelity.high) for fidelity in group]
        rows, taus, lows, highs = zip(*points, strict=True)
        lines.append(Line(strategy, rows, taus, (lows, highs)))
    band = ([ceiling.low] * 2, [ceiling.high] * 2)
    lines.append(Line(_CEILING, (sizes[0], ceiling.rows), [ceiling.tau] * 2, band, reference=True))
    title = f"Rank consistency of {findings.architectures} architectures, with 95% CIs"
    return Panel(title, "Training rows", "Kendall's tau-b", lines, [*sizes, ceiling.rows])


def _local_panels(findings: Findings) -> dict[str, Panel]:
    """Plot how well each fidelity ranks similar architectures and the best ones, at one number of rows."""
    ceiling = findings.ceiling
    size = min((fidelity.rows for fidelity in findings.fidelities), key=lambda rows: abs(rows - _LOCAL_ROWS))
    named = [(fidelity.strategy, fidelity) for fidelity in findings.fidelities if fidelity.rows == size]
    window_lines = []
    ndcg_lines = []
    for name, fidelity in (*named, (_CEILING, ceiling)):
        is_ceiling = fidelity is ceiling
        window_lines.append(Line(name, findings.window_centres, fidelity.windows, reference=is_ceiling))
        ndcg_lines.append(Line(name, range(1, len(fidelity.ndcg) + 1), fidelity.ndcg, reference=is_ceiling))
    on_rows = f"on {size:,} training rows"
    title = f"Sliding windows of {findings.window} architectures, {on_rows}"
    return {
        "windows": Panel(title, "True rank of the window's middle", "Kendall's tau-b", window_lines),
        "ndcg": Panel(f"The top of the ranking, {on_rows}", "k", "NDCG@k", ndcg_lines),
    }


def progress_panel(data: str, curves: dict[str, dict[int, Spread]]) -> Panel:
    """Plot each searcher's best logloss so far on one data set, with a band of one standard deviation.

    `curves` maps a searcher's name and a number of trials to that logloss over the seeds.
    """
    lines = []
    for name, curve in curves.items():
        lows = [loss.mean - (loss.sd or 0) for loss in curve.values()]
        highs = [loss.mean + (loss.sd or 0) for loss in curve.values()]
        lines.append(Line(name, list(curve), [loss.mean for loss in curve.values()], (lows, highs)))
    high = max(line.y[int(_EARLY_SHARE * len(line.y))] for line in lines)
    low = min(line.y[-1] for line in lines)
    top = high + _HEADROOM * (high - low) if high > low else None
    return Panel(data, "Architectures tried", "Best validation logloss", lines, top=top)
