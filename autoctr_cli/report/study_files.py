"""The tables and plots that the studies leave in their folders."""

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
    formats.CONSISTENCY.write(folder / "consistency.json", plain(findings))
    overall, windows, top, losses = (list[dict[str, object]]() for _ in range(4))
    for each in (*findings.fidelities, findings.ceiling):
        level = {"strategy": each.strategy, "rows": each.rows}
        overall.append(level | {"seconds": each.seconds, "tau": each.tau, "low": each.low, "high": each.high})
        centres = zip(findings.window_centres, each.windows, strict=True)
        windows += [level | {"middle_rank": rank, "tau": tau} for rank, tau in centres]
        top += [level | {"k": k, "ndcg": score} for k, score in enumerate(each.ndcg, 1)]
    for (number, position), outcome in sorted(outcomes.items()):
        architecture, at = design.architectures[number].describe(), design.levels[position]
        trial = {"architecture": architecture, "strategy": at.strategy, "rows": at.rows}
        losses.append(trial | {"valid_logloss": outcome.valid_logloss})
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
        write_file(folder / "progress.svg", line_chart([progress_panel(*each) for each in curves.items()]))


def write_head_to_head(folder: Path, found: head_to_head.HeadToHead) -> None:
    formats.HEAD_TO_HEAD.write(folder / head_to_head.FILE, plain(found))
    rows = [
        {"model": each.model}
        | plain(each.metrics)
        | (plain(each.against_first) if each.against_first else {})
        for each in found.models
    ]
    write_table(folder / "comparison.csv", rows)


def write_column_importance(folder: Path, found: PermutationImportance) -> None:
    ranked = sorted(found.rises.items(), key=lambda item: -item[1].mean)
    write_table(
        folder / "importance.csv",
        ({"column": name, "rise": r.mean, "low": r.low, "high": r.high} for name, r in ranked),
    )


def write_importance(folder: Path, found: list[Importance], plotted: int, trials: int) -> None:
    write_table(folder / "importance.csv", found)
    bars = {f"{each.position}_{each.type}": each.share for each in found[:plotted]}
    title = f"What the guider learnt from {trials:,} architectures"
    chart = bar_chart(bars, title, "Position and block type", "Share of the gain")
    write_file(folder / "importance.svg", chart)
