"""Print the result of `serve`. It is apart from the other results, whose modules import torch."""

from rich.console import Console

from autoctr_cli.cli.display import show
from autoctr_cli.cli.terminal import say
from autoctr_cli.workflows.serve import ServeResult


@show.register
def _show_serve(result: ServeResult, out: Console) -> None:
    say(out, f"Stopped serving model {result.model}.")
    if result.observations:
        say(out, f"The rows that were sent to /observe are in {result.observations}")
