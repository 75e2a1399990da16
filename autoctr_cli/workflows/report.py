"""`autoctr report`: one HTML page about a stored run."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import ReportSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.report.page import Page
from autoctr_cli.report.pages.model import baselines_page, model_page
from autoctr_cli.report.pages.run import CommandFormatter, Run
from autoctr_cli.report.pages.search import search_page
from autoctr_cli.report.pages.studies import comparison_page, consistency_page, transfer_page
from autoctr_cli.report.render import PAGE, write_page
from autoctr_cli.runs.directory import (
    MODEL_COMMANDS,
    choose_folder,
    is_run,
    new_run,
    write_manifest_and_config,
)

# The function that builds a run's page, by the command that wrote the run.
_PAGES: dict[str, Callable[[Run], Page]] = {
    **dict.fromkeys(MODEL_COMMANDS, model_page),
    "search": search_page,
    "baselines": baselines_page,
    "rank-consistency": consistency_page,
    "compare": comparison_page,
    "transfer": transfer_page,
}


@dataclass(frozen=True)
class ReportResult:
    """What `report` wrote."""

    page: Path  # the HTML file
    verdict: str  # the headline of the page


def report(settings: ReportSettings, format_command: CommandFormatter | None = None) -> ReportResult:
    """Write the HTML page about `settings.run`.

    `format_command` writes the command line that reproduces the run, for the page to show. `cli` passes it
    in, because the syntax of the command line is not known here.
    """
    if settings.run is None:
        raise UserError("run is not set. Name a search, a model, a comparison or a study: run=runs/model")
    folder = choose_folder(settings.out, "report")
    output = Path(settings.output).expanduser() if settings.output else folder / PAGE
    _check_output(output, folder)
    run = Run.read(Path(settings.run).expanduser(), format_command)
    page = _PAGES[run.about.command](run)
    with new_run(folder):
        write_manifest_and_config(folder, "report", plain(settings), facts={})
        written = write_page(output, page)
    return ReportResult(written, page.headline.verdict)


def _check_output(output: Path, folder: Path) -> None:
    """Refuse an output that could replace the user's data, or a file of any run, including `folder`.

    A run's only HTML file is its report, so a name that ends in .html is always safe.
    """
    if output.is_dir():
        raise UserError(f"output: {output} is a folder. Name a file, such as {output / PAGE}.")
    in_run = is_run(output.parent) or output.parent.resolve() == folder.resolve()
    is_html = output.suffix.lower() in (".html", ".htm")
    if not is_html and (output.exists() or in_run):
        raise UserError(f"output: {output} could replace a file that is not a report. End it in .html.")
