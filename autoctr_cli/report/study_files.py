"""Write the tables and plots that the studies leave in their folders."""

from pathlib import Path

from autoctr_cli import formats
from autoctr_cli.core.checked import plain
from autoctr_cli.core.files import write_file
from autoctr_cli.evaluation.diagnostics import PermutationImportance
from autoctr_cli.report.charts import bar_chart, line_chart
from autoctr_cli.report.figures import consistency_panels, progress_panel
from autoctr_cli.report.tables import write_table
from autoctr_cli.studies import head_to_head
from autoctr_cli.studies.comparison import BaselineRow, Curves, ModelRow, SearchRow
from autoctr_cli.studies.consistency import Findings
from autoctr_cli.studies.design import StudyDesign
from autoctr_cli.studies.importance import Importance
from autoctr_cli.studies.trials import Outcomes


def write_study(folder: Path, design: StudyDesign, outcomes: Outcomes, findings: Findings) -> None:
    """Write a rank-consistency study's findings as JSON, CSV tables and SVG plots."""
    formats.CONSISTENCY.write(folder / "consistency.json", plain(findings))
    overall: list[dict[str, object]] = []
    windows: list[dict[str, object]] = []
    top: list[dict[str, object]] = []
    for fidelity in (*findings.fidelities, findings.ceiling):
        setting: dict[str, object] = {"strategy": fidelity.strategy, "rows": fidelity.rows}
        agreement = {"tau": fidelity.tau, "low": fidelity.low, "high": fidelity.high}
        overall.append({**setting, "seconds": fidelity.seconds, **agreement})
        centres = zip(findings.window_centres, fidelity.windows, strict=True)
        windows += [setting | {"middle_rank": rank, "tau": tau} for rank, tau in centres]
        top += [setting | {"k": k, "ndcg": score} for k, score in enumerate(fidelity.ndcg, 1)]
    losses: list[dict[str, object]] = [
        {
            "architecture": design.architectures[number].describe(),
            "strategy": design.levels[position].strategy,
            "rows": design.levels[position].rows,
            "valid_logloss": outcome.valid_logloss,
        }
        for (number, position), outcome in sorted(outcomes.items())
    ]
    for name, rows in {"global": overall, "windows": windows, "ndcg": top, "losses": losses}.items():
        write_table(folder / f"{name}.csv", rows)
    for name, panel in consistency_panels(findings).items():
        write_file(folder / f"{name}.svg", line_chart([panel]))


def write_comparison(
    folder: Path,
    searches: list[SearchRow],
    models: list[ModelRow],
    baselines: list[BaselineRow],
    curves: Curves,
) -> None:
    """Write a CSV table for each kind of run that was compared, and a plot of the searches' progress."""
    points = [
        {"data": data, "name": name, "trials": trials, "best_valid_logloss": plain(best)}
        for data, on_data in curves.items()
        for name, curve in on_data.items()
        for trials, best in curve.items()
    ]
    for name, rows in (
        ("searches", searches),
        ("models", models),
        ("baselines", baselines),
        ("progress", points),
    ):
        if rows:
            write_table(folder / f"{name}.csv", rows)
    if curves:
        panels = [progress_panel(data, on_data) for data, on_data in curves.items()]
        write_file(folder / "progress.svg", line_chart(panels))


def write_head_to_head(folder: Path, comparison: head_to_head.HeadToHead) -> None:
    """Write the comparison of models on new rows as JSON, and as a CSV table with a row for each model."""
    formats.HEAD_TO_HEAD.write(folder / head_to_head.FILE, plain(comparison))
    rows = []
    for entry in comparison.models:
        against_first = plain(entry.against_first) if entry.against_first else {}
        ranking = {"ranking": plain(entry.ranking)} if entry.ranking else {}
        rows.append({"model": entry.model} | plain(entry.metrics) | against_first | ranking)
    write_table(folder / "comparison.csv", rows)


def write_column_importance(folder: Path, importance: PermutationImportance) -> None:
    """Write each column's permutation importance to importance.csv, the most important first."""
    ranked = sorted(importance.rises.items(), key=lambda item: -item[1].mean)
    rows = [{"column": name, "rise": rise.mean, "low": rise.low, "high": rise.high} for name, rise in ranked]
    write_table(folder / "importance.csv", rows)


def write_importance(folder: Path, blocks: list[Importance], plotted: int, trials: int) -> None:
    """Write the importance of each block type at each position, and plot the first `plotted` of them."""
    write_table(folder / "importance.csv", blocks)
    bars = {f"{block.position}_{block.type}": block.share for block in blocks[:plotted]}
    title = f"Which blocks predict an architecture's rank, from {trials:,} trials"
    chart = bar_chart(bars, title, "Block position and type", "Importance (share of the split gain)")
    write_file(folder / "importance.svg", chart)
