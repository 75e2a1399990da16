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
from autoctr_cli.runs.directory import MODELS, choose_folder, describe, is_run, new_run

_PAGES: dict[str, Callable[[Run], Page]] = {
    **dict.fromkeys(MODELS, model_page),
    "search": search_page,
    "baselines": baselines_page,
    "rank-consistency": consistency_page,
    "compare": comparison_page,
    "transfer": transfer_page,
}


@dataclass(frozen=True)
class ReportResult:
    """The written page and its headline."""

    page: Path
    verdict: str


def report(settings: ReportSettings, format_command: CommandFormatter | None = None) -> ReportResult:
    if settings.run is None:
        raise UserError("run is not set. Name a search, a model, a comparison or a study: run=runs/model")
    folder = choose_folder(settings.out, "report")
    output = Path(settings.output).expanduser() if settings.output else folder / PAGE
    _check_output(output, folder)
    run = Run.read(Path(settings.run).expanduser(), format_command)
    page = _PAGES[run.about.command](run)
    with new_run(folder):
        describe(folder, "report", plain(settings), {})
        return ReportResult(write_page(output, page), page.headline.verdict)


def _check_output(output: Path, folder: Path) -> None:
    """A run's only HTML file is its report, so the suffix keeps its other files safe, and the user's data."""
    if output.is_dir():
        raise UserError(f"output: {output} is a folder. Name a file, such as {output / PAGE}.")
    in_run = is_run(output.parent) or output.parent.resolve() == folder.resolve()
    if output.suffix.lower() not in (".html", ".htm") and (output.exists() or in_run):
        raise UserError(f"output: {output} could replace a file that is no report. End its name in .html.")
