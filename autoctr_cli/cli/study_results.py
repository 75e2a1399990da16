"""Print the results of the commands that study, compare, draw or report on stored runs."""

import shlex

from rich.console import Console

from autoctr_cli.cli.display import print_table, show
from autoctr_cli.cli.terminal import say
from autoctr_cli.report.page import Table
from autoctr_cli.report.study_tables import (
    comparison_tables,
    fidelities_table,
    fidelity_advice,
    head_to_head_setting,
    head_to_head_table,
    head_to_head_verdicts,
    transfer_table,
)
from autoctr_cli.report.wording import IMPORTANCE_CAVEAT, interval_text
from autoctr_cli.workflows.column_importance import ColumnImportanceResult
from autoctr_cli.workflows.compare import CompareResult
from autoctr_cli.workflows.compare_models import HeadToHeadResult
from autoctr_cli.workflows.draw import DrawResult
from autoctr_cli.workflows.importance import ImportanceResult
from autoctr_cli.workflows.rank_consistency import ConsistencyResult
from autoctr_cli.workflows.report import ReportResult
from autoctr_cli.workflows.transfer import TransferResult

_FEW_TRIALS = 100  # with fewer, the importance of block types is printed with a warning


@show.register
def _show_consistency(result: ConsistencyResult, out: Console) -> None:
    findings = result.findings
    print_table(out, fidelities_table(findings))
    if findings.architectures < result.planned:
        done = f"Only {findings.architectures} of {result.planned} architectures have all their runs."
        say(out, f"{done} For the rest: autoctr rank-consistency resume={shlex.quote(str(result.folder))}")
    say(out, fidelity_advice(findings), "bold")
    say(out, f"Tables and plots: {result.folder}")


@show.register
def _show_comparison(result: CompareResult, out: Console) -> None:
    for tables in comparison_tables(result.searches, [*result.models, *result.baselines]).values():
        for table in tables:
            print_table(out, table)
    say(out, f"Cells are means ± standard deviations over seeds. Tables and plots: {result.folder}")


@show.register
def _show_head_to_head(result: HeadToHeadResult, out: Console) -> None:
    say(out, head_to_head_setting(result.comparison))
    print_table(out, head_to_head_table(result.comparison))
    for verdict, detail in head_to_head_verdicts(result.comparison):
        say(out, verdict, "bold")
        say(out, detail)
    say(out, f"Tables: {result.folder}")


@show.register
def _show_transfer(result: TransferResult, out: Console) -> None:
    print_table(out, transfer_table(result.rows))
    say(out, f"Cells are test logloss / AUC. Table: {result.folder / 'transfer.csv'}")


@show.register
def _show_drawings(result: DrawResult, out: Console) -> None:
    for name, text in result.texts.items():
        say(out, f"{text}\n{result.folder / name}.svg and .dot\n")


@show.register
def _show_block_importance(result: ImportanceResult, out: Console) -> None:
    headings = ("block position and type", "importance", "trials with it", "mean logloss, with minus without")
    rows = [
        (
            f"{block.position}_{block.type}",
            f"{block.share:.1%}",
            str(block.trials),
            f"{block.logloss_gap:+.5f}",
        )
        for block in result.top
    ]
    print_table(out, Table(headings, rows))
    caveat = ", which are too few to rely on" if result.trials < _FEW_TRIALS else ""
    say(out, "Importance is the share of the split gain in trees that learn to rank the architectures.")
    say(out, f"Measured on {result.trials:,} architectures{caveat}. Table and plot: {result.folder}")


@show.register
def _show_column_importance(result: ColumnImportanceResult, out: Console) -> None:
    importance = result.importance
    ranked = sorted(importance.rises.items(), key=lambda item: -item[1].mean)
    rows = [(name, f"{rise.mean:+.5f}", interval_text(rise)) for name, rise in ranked[: result.top]]
    print_table(out, Table(("column", "rise in logloss when shuffled", "95% CI"), rows))
    if result.input:
        source = f"{importance.rows:,} rows of {result.input}"
    else:
        source = f"up to {importance.rows:,} validation rows"
    if importance.networks < result.members:
        source += f", with the first {importance.networks} of {result.members} ensemble members"
    say(out, f"Measured on {source}. {IMPORTANCE_CAVEAT}")
    say(out, f"All {len(ranked)} columns: {result.folder / 'importance.csv'}")


@show.register
def _show_report(result: ReportResult, out: Console) -> None:
    say(out, result.verdict, "bold")
    say(out, f"Report: {result.page}")
