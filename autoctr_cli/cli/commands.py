"""The table of commands. This module imports nothing heavy, so `--help` is quick."""

from dataclasses import dataclass
from typing import Any

from autoctr_cli.config import commands as keys
from autoctr_cli.config import serving


@dataclass(frozen=True)
class Command:
    """A subcommand of `autoctr`, with its settings, its workflow and the module that prints its result."""

    name: str
    settings: type[Any]  # a dataclass, whose docstring is the command's help
    display: str  # the module of this package that shows its result

    @property
    def function(self) -> str:
        """The name of the command's module in `workflows`, and of the function there that runs it."""
        return self.name.replace("-", "_")

    @property
    def help(self) -> list[str]:
        """The lines of the command's help: a summary, and then the arguments of each example."""
        return [line.strip() for line in str(self.settings.__doc__).splitlines() if line.strip()]


COMMANDS = {
    command.name: command
    for command in (
        Command("fit", keys.FitSettings, "fit_result"),
        Command("inspect", keys.InspectSettings, "data_results"),
        Command("preprocess", keys.PreprocessSettings, "data_results"),
        Command("search", keys.SearchSettings, "results"),
        Command("final-fit", keys.FinalFitSettings, "fit_result"),
        Command("baselines", keys.BaselinesSettings, "results"),
        Command("predict", keys.PredictSettings, "data_results"),
        Command("evaluate", keys.EvaluateSettings, "data_results"),
        Command("update", serving.UpdateSettings, "update_results"),
        Command("export", serving.ExportSettings, "export_result"),
        Command("serve", serving.ServeSettings, "serve_result"),
        Command("report", keys.ReportSettings, "study_results"),
        Command("rank-consistency", keys.RankConsistencySettings, "study_results"),
        Command("compare", keys.CompareSettings, "study_results"),
        Command("transfer", keys.TransferSettings, "study_results"),
        Command("draw", keys.DrawSettings, "study_results"),
        Command("importance", keys.ImportanceSettings, "study_results"),
        Command("demo", keys.DemoSettings, "data_results"),
    )
}
