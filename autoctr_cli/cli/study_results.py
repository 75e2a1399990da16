"""The results of the commands that study or report on runs."""

import shlex

from rich.console import Console

from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.report.study_tables import advice, comparison_tables, fidelities_table, transfer_table
from autoctr_cli.workflows.compare import CompareResult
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
    for tables in comparison_tables([*result.searches, *result.models]).values():
        for each in tables:
            table(out, *each)
    say(out, f"Means ± standard deviations over seeds. Tables and plots: {result.folder}")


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
def _(result: ReportResult, out: Console) -> None:
    say(out, result.verdict, "bold")
    say(out, f"Report: {result.page}")
