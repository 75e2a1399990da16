"""`autoctr importance model=`: how much a model relies on each column."""

import math
import shlex
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from autoctr_cli.config.commands import ImportanceSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.io.reader import read_files
from autoctr_cli.ensemble.importance import MAX_ROWS, measure_importance
from autoctr_cli.ensemble.model import Model
from autoctr_cli.evaluation.diagnostics import Diagnostics, PermutationImportance
from autoctr_cli.model.hardware import scoring_hardware
from autoctr_cli.report.study_files import write_column_importance
from autoctr_cli.runs.directory import choose_folder, describe, new_run
from autoctr_cli.workflows.new_rows import NewRows, open_rows, score_labelled


@dataclass(frozen=True)
class ColumnImportanceResult:
    """Each column's importance, and what it was measured on."""

    folder: Path
    found: PermutationImportance
    members: int  # of the whole model
    input: str | None  # None for the validation rows of its final fit
    top: int


def column_importance(settings: ImportanceSettings) -> ColumnImportanceResult:
    folder = choose_folder(settings.out, "importance")
    model, found = _measured(settings) if settings.input else _stored(Path(settings.model or "").expanduser())
    with new_run(folder):
        describe(folder, "importance", plain(settings), {"rows": found.rows, "members": found.networks})
        write_column_importance(folder, found)
    return ColumnImportanceResult(folder, found, len(model.members), settings.input, settings.top)


def _stored(source: Path) -> tuple[Model, PermutationImportance]:
    model, stored = Model.load(source), Diagnostics.load(source)
    if not (stored and stored.importance):
        raise UserError(
            f"model: {source} has no stored importance. Measure it on labelled rows: "
            f"autoctr importance model={shlex.quote(str(source))} input=FILE"
        )
    return model, stored.importance


def _measured(settings: ImportanceSettings) -> tuple[Model, PermutationImportance]:
    new = open_rows(settings, "importance")
    model = new.model
    sample = score_labelled(settings, new).rows.sample(MAX_ROWS, stream(settings.seed, "rows"))
    positions = np.arange(len(sample)) if sample.subset is None else sample.subset
    label = settings.dataset.label or model.encoder.dialect.label
    rows = Rows(_encoded(new, label, positions), sample.labels, None, sample.weights)
    shift = math.log(model.negative_rate / (settings.dataset.negative_rate or 1))
    hardware, count = scoring_hardware(settings), len(model.members)
    return model, measure_importance(model, rows, hardware, settings.seed, count, shift=shift)


def _encoded(new: NewRows, label: str, positions: np.ndarray) -> Encoded:
    """The input's rows at these ascending positions. A row that has only a label is one of them."""
    encoder, parts, start = new.model.encoder, [], 0
    for chunk in read_files(new.inputs, new.dialect, [*encoder.columns, label]):
        here = positions[slice(*np.searchsorted(positions, [start, start + len(chunk)]))] - start
        parts.append([array[here] for array in encoder.encode(chunk)])
        start += len(chunk)
    return Encoded(*map(np.concatenate, zip(*parts, strict=True)))
