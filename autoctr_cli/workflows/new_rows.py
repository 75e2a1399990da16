"""What `predict` and `evaluate` share: a model, and files to read as it read its own."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.config.commands import ScoringSettings
from autoctr_cli.config.dataset import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.data.schema.times import day_order_in, reading_order
from autoctr_cli.ensemble.model import Model
from autoctr_cli.ensemble.scoring import Scoring
from autoctr_cli.model.hardware import scoring_hardware

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewRows:
    """Files that a model is about to score."""

    source: Path  # the model's folder
    model: Model
    inputs: list[Path]
    dialect: Dialect
    scoring: Scoring


def open_rows(settings: ScoringSettings, command: str) -> NewRows:
    if not (settings.model and settings.input):
        raise UserError(f"Give a model and rows to score: autoctr {command} model=DIR input=FILE")
    source, asked = Path(settings.model).expanduser(), settings.dataset
    model, inputs = Model.load(source), find_files(settings.input, "input")
    learnt = model.encoder.dialect
    dialect = replace(
        learnt, encoding=asked.encoding or learnt.encoding, separator=asked.separator or learnt.separator
    )
    if not asked.encoding and learnt.encoding != Dialect.encoding:
        log.warning(
            "The input is read as %s, like the training files. See dataset.encoding.", learnt.encoding
        )
    order = asked.day_first
    if order is None:
        order = reading_order(day_order_in(inputs, dialect, model.encoder.timestamps), learnt.day_first)
    dialect = replace(dialect, day_first=order)
    hardware = scoring_hardware(settings)
    hardware.activate()
    return NewRows(source, model, inputs, dialect, Scoring(model, inputs, dialect, hardware))
