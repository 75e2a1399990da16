"""The results of the commands that study or report on runs."""

import shlex

from rich.console import Console

from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.report.study_tables import (
    advice,
    comparison_tables,
    fidelities_table,
    head_to_head_rows,
    head_to_head_table,
    head_to_head_verdicts,
    transfer_table,
)
from autoctr_cli.workflows.column_importance import ColumnImportanceResult
from autoctr_cli.workflows.compare import CompareResult
from autoctr_cli.workflows.compare_models import HeadToHeadResult
from autoctr_cli.workflows.draw import DrawResult
from autoctr_cli.workflows.importance import ImportanceResult
from autoctr_cli.workflows.rank_consistency import ConsistencyResult
from autoctr_cli.workflows.report import ReportResult
from autoctr_cli.workflows.transfer import TransferResult

_FEW_TRIALS = 100


@show.register
def _(result: ConsistencyResult, out: Console) -> None:
    found = result.findings
    table(out, *fidelities_table(found))
    if found.architectures < result.planned:
        done = f"Only {found.architectures} of {result.planned} architectures have all their runs."
        say(out, f"{done} For the rest: autoctr rank-consistency resume={shlex.quote(str(result.folder))}")
    say(out, advice(found), "bold")
    say(out, f"Tables and plots: {result.folder}")


@show.register
def _(result: CompareResult, out: Console) -> None:
    for tables in comparison_tables(result.searches, [*result.models, *result.baselines]).values():
        for each in tables:
            table(out, *each)
    say(out, f"Means ± standard deviations over seeds. Tables and plots: {result.folder}")


@show.register
def _(result: HeadToHeadResult, out: Console) -> None:
    say(out, head_to_head_rows(result.found))
    table(out, *head_to_head_table(result.found))
    for verdict, detail in head_to_head_verdicts(result.found):
        say(out, verdict, "bold")
        say(out, detail)
    say(out, f"Tables: {result.folder}")


@show.register
def _(result: TransferResult, out: Console) -> None:
    table(out, *transfer_table(result.rows))
    say(out, f"Test logloss / AUC. Table: {result.folder / 'transfer.csv'}")


@show.register
def _(result: DrawResult, out: Console) -> None:
    for name, text in result.texts.items():
        say(out, f"{text}\n{result.folder / name}.svg and .dot\n")


@show.register
def _(result: ImportanceResult, out: Console) -> None:
    heads = "position and type", "share of the gain", "trials with it", "their logloss beside the rest"
    rows = (
        (f"{each.position}_{each.type}", f"{each.share:.1%}", str(each.trials), f"{each.logloss_gap:+.5f}")
        for each in result.top
    )
    table(out, heads, rows)
    caveat = ", which are too few to rely on" if result.trials < _FEW_TRIALS else ""
    say(out, f"From {result.trials:,} architectures{caveat}. Table and plot: {result.folder}")


@show.register
def _(result: ColumnImportanceResult, out: Console) -> None:
    found = result.found
    ranked = sorted(found.rises.items(), key=lambda item: -item[1].mean)
    rows = ((name, f"{r.mean:+.5f}", f"{r.low:+.5f} to {r.high:+.5f}") for name, r in ranked[: result.top])
    table(out, ("column", "rise in logloss when shuffled", "95% interval"), rows)
    source = (
        f"{found.rows:,} rows of {result.input}" if result.input else f"up to {found.rows:,} validation rows"
    )
    some = f", with the first {found.networks} of {result.members} members" * (
        found.networks < result.members
    )
    say(out, f"From {source}{some}. A column that others can stand in for counts less.")
    say(out, f"All {len(ranked)} columns: {result.folder / 'importance.csv'}")


@show.register
def _(result: ReportResult, out: Console) -> None:
    say(out, result.verdict, "bold")
    say(out, f"Report: {result.page}")
