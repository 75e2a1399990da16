"""`autoctr predict`: score raw rows with a model."""

from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.data.spec import find_files
from autoctr_cli.errors import UserError
from autoctr_cli.progress import Watcher, unwatched
from autoctr_cli.runs.directory import choose_folder, claimed, describe
from autoctr_cli.schema import plain
from autoctr_cli.serving.model import Model
from autoctr_cli.serving.scoring import Scored, score_files
from autoctr_cli.workflows.settings import PredictSettings

_MODEL_SUFFIXES = (".json", ".parquet", ".safetensors", ".yaml")


@dataclass(frozen=True)
class Predicted:
    output: Path
    scored: Scored


def predict(settings: PredictSettings, watch: Watcher = unwatched) -> Predicted:
    if not (settings.model and settings.input):
        raise UserError("Give a model and rows to score: autoctr predict model=DIR input=FILE output=FILE")
    folder, source = choose_folder(settings.out, "predict"), Path(settings.model).expanduser()
    model, inputs = Model.load(source), find_files(settings.input, "input")
    output = Path(settings.output).expanduser() if settings.output else folder / "probabilities.csv"
    if output.exists() and not output.is_file():
        raise UserError(f"output: {output} is a folder or a device. Name a file.")
    if output.exists() and any(output.samefile(path) for path in inputs):
        raise UserError(f"output: {output} is also the input. Name another file.")
    if output.resolve().parent == source.resolve() and output.suffix in _MODEL_SUFFIXES:
        raise UserError(f"output: {output} could replace a part of the model. Name a .csv file.")
    encoding = settings.dataset.encoding or model.encoder.dialect.encoding
    separator = settings.dataset.separator or model.encoder.dialect.separator
    dialect = replace(model.encoder.dialect, encoding=encoding, separator=separator)
    hardware = settings.scoring_hardware()
    hardware.claim()
    with claimed(folder):
        scored = score_files(model, inputs, dialect, output.resolve(), hardware)
        describe(folder, "predict", plain(settings), plain(scored))
    return Predicted(output, scored)
