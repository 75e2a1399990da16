"""The result of `serve`, apart from the others because they bring in torch."""

from rich.console import Console

from autoctr_cli.cli.display import show
from autoctr_cli.cli.terminal import say
from autoctr_cli.workflows.serve import ServeResult


@show.register
def _(result: ServeResult, out: Console) -> None:
    say(out, f"Stopped serving model {result.model}.")
    if result.observations:
        say(out, f"The rows that it observed are in {result.observations}")
