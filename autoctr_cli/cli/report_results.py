"""The result of `autoctr report`."""

from rich.console import Console

from autoctr_cli.cli.display import show
from autoctr_cli.cli.terminal import say
from autoctr_cli.workflows.report import ReportResult


@show.register
def _(result: ReportResult, out: Console) -> None:
    say(out, result.verdict, "bold")
    say(out, f"Report: {result.page}")
