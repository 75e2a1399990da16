"""`autoctr predict`: score raw rows with a model."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import PredictSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.model.model import is_model
from autoctr_cli.model.scoring import ScoringStats
from autoctr_cli.runs.directory import choose_folder, describe, is_run, new_run
from autoctr_cli.serving.export.probabilities import Suffixes, holds_scores, write_scores
from autoctr_cli.workflows.new_rows import NewRows, open_rows

_RUN_SUFFIXES = (".json", ".safetensors", ".yaml")  # a run may yet write or look for a file of these


@dataclass(frozen=True)
class PredictResult:
    """Where the probabilities are."""

    output: Path
    scored: ScoringStats
    columns: list[str]  # of the probabilities


def predict(settings: PredictSettings) -> PredictResult:
    folder, rows = choose_folder(settings.out, "predict"), open_rows(settings, "predict")
    output = Path(settings.output).expanduser() if settings.output else folder / "probabilities.csv"
    _check_output(output, rows, folder)
    suffixes = Suffixes.of(output)
    if taken := [name for name in rows.scoring.outputs if name in settings.keep]:
        raise UserError(f"keep: the output has a column {taken[0]!r} of its own. Rename that of the input.")
    with new_run(folder):
        write_scores(
            rows.scoring, output.resolve(), suffixes, list(dict.fromkeys(settings.keep)), settings.escape
        )
        describe(folder, "predict", plain(settings), plain(rows.scoring.scored))
    return PredictResult(output, rows.scoring.scored, rows.scoring.outputs)


def _check_output(output: Path, rows: NewRows, folder: Path) -> None:
    """Earlier scores may be replaced wherever they are, and nothing else of a run or a model."""
    if output.exists() and not output.is_file():
        raise UserError(f"output: {output} is a folder or a device. Name a file.")
    if output.exists() and any(output.samefile(path) for path in rows.inputs):
        raise UserError(f"output: {output} is also the input. Name another file.")
    target = output.resolve()
    owners = [p for p in target.parents if p == folder.resolve() or is_model(p) or is_run(p)]
    reserved = target.parent in owners and target.suffix in _RUN_SUFFIXES
    if owners and (not holds_scores(target) if target.exists() else reserved):
        raise UserError(
            f"output: {output} could replace a part of the model or run in {owners[0]}. Name another file."
        )
