"""`autoctr predict`: score raw rows with a model."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import PredictSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.model.model import is_model
from autoctr_cli.model.scoring import ScoringStats
from autoctr_cli.runs.directory import choose_folder, is_run, new_run, write_manifest_and_config
from autoctr_cli.serving.export.probabilities import Suffixes, holds_scores, write_scores
from autoctr_cli.workflows.new_rows import NewRows, open_rows

# A run may yet write or look for a file with one of these suffixes, even where none exists now.
_RUN_SUFFIXES = (".json", ".safetensors", ".yaml")


@dataclass(frozen=True)
class PredictResult:
    """What `predict` wrote."""

    output: Path  # the file of probabilities
    scored: ScoringStats
    columns: list[str]  # the names of its columns of probabilities


def predict(settings: PredictSettings) -> PredictResult:
    """Write the model's probabilities for each row of the input, in the input's order."""
    folder = choose_folder(settings.out, "predict")
    new_rows = open_rows(settings, "predict")
    scoring = new_rows.scoring
    output = Path(settings.output).expanduser() if settings.output else folder / "probabilities.csv"
    _check_output(output, new_rows, folder)
    suffixes = Suffixes.of(output)
    copied_columns = _columns_to_copy(settings.keep, scoring.outputs)

    with new_run(folder):
        write_scores(scoring, output.resolve(), suffixes, copied_columns, settings.escape)
        write_manifest_and_config(folder, "predict", plain(settings), facts=plain(scoring.stats))
    return PredictResult(output, scoring.stats, scoring.outputs)


def _columns_to_copy(keep: tuple[str, ...], probability_columns: list[str]) -> list[str]:
    """Return the columns in `keep` without repeats. Refuse one that is named like a column of the scores."""
    for name in probability_columns:
        if name in keep:
            raise UserError(f"keep: the output already has a column {name!r}. Rename the one in the input.")
    return list(dict.fromkeys(keep))


def _check_output(output: Path, new_rows: NewRows, folder: Path) -> None:
    """Refuse an output that could replace the input, or a file of a model or of a run.

    `folder` is the run that is about to be written. Earlier scores may be replaced wherever they are.
    """
    if output.exists() and not output.is_file():
        raise UserError(f"output: {output} is a folder or a device. Name a file.")
    if output.exists() and any(output.samefile(path) for path in new_rows.inputs):
        raise UserError(f"output: {output} is also the input. Name another file.")

    target = output.resolve()
    enclosing_runs = [
        parent
        for parent in target.parents
        if parent == folder.resolve() or is_model(parent) or is_run(parent)
    ]
    if not enclosing_runs:
        return
    if target.exists():
        is_part_of_run = not holds_scores(target)
    else:
        is_part_of_run = target.parent in enclosing_runs and target.suffix in _RUN_SUFFIXES
    if is_part_of_run:
        raise UserError(
            f"output: {output} could replace a part of the model or run in {enclosing_runs[0]}. "
            "Name another file."
        )
