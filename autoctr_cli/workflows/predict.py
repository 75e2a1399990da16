"""`autoctr predict`: score raw rows with a model."""

from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import PredictSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.ensemble.scoring import ScoringStats
from autoctr_cli.export.probabilities import PROBABILITY, write_scores
from autoctr_cli.runs.directory import choose_folder, describe, new_run
from autoctr_cli.workflows.new_rows import open_rows

_MODEL_SUFFIXES = (".json", ".parquet", ".safetensors", ".yaml")


@dataclass(frozen=True)
class PredictResult:
    """Where the probabilities are."""

    output: Path
    scored: ScoringStats


def predict(settings: PredictSettings) -> PredictResult:
    folder, rows = choose_folder(settings.out, "predict"), open_rows(settings, "predict")
    output = Path(settings.output).expanduser() if settings.output else folder / "probabilities.csv"
    if output.exists() and not output.is_file():
        raise UserError(f"output: {output} is a folder or a device. Name a file.")
    if output.exists() and any(output.samefile(path) for path in rows.inputs):
        raise UserError(f"output: {output} is also the input. Name another file.")
    if output.resolve().parent == rows.source.resolve() and output.suffix in _MODEL_SUFFIXES:
        raise UserError(f"output: {output} could replace a part of the model. Name a .csv file.")
    if PROBABILITY in settings.keep:
        raise UserError(
            f"keep: the output has a column {PROBABILITY!r} of its own. Rename that of the input."
        )
    with new_run(folder):
        write_scores(rows.scoring, output.resolve(), list(dict.fromkeys(settings.keep)), settings.escape)
        describe(folder, "predict", plain(settings), plain(rows.scoring.scored))
    return PredictResult(output, rows.scoring.scored)
