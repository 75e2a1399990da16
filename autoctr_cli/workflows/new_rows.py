"""Load a model and prepare to read new files for it: the first step of every command that takes `input=`."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from autoctr_cli.config.commands import InputSettings, LabelledScoringSettings, OutcomePaths, ScoringSettings
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import label_position
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.data.io.reader import check_keys
from autoctr_cli.data.schema.candidates import survey_lists
from autoctr_cli.data.schema.day_order import day_order_in, reading_order
from autoctr_cli.data.schema.outcomes import attribute
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Respeller
from autoctr_cli.model.model import Model
from autoctr_cli.model.scoring import Scoring
from autoctr_cli.model.updating.orphans import follows_earlier
from autoctr_cli.nn.hardware import scoring_hardware

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class NewRows:
    """A loaded model, and the files that it is about to score.

    Attributes:
        source: The model's folder.
        model: The model.
        inputs: The files that `input` names.
        dialect: How to read those files.
        scoring: The pass that streams their rows through the model. It has not started yet.
    """

    source: Path
    model: Model
    inputs: list[Path]
    dialect: Dialect
    scoring: Scoring


def open_rows(settings: ScoringSettings, command: str, keep_unresolved: bool = False) -> NewRows:
    """Load `settings.model`, find the files of `settings.input` and decide how to read them.

    This also activates the hardware for scoring. `command` is named in the error for a missing key.
    If there are `outcomes`, they are joined, and `keep_unresolved` keeps the rows that they do not resolve.
    """
    if not (settings.model and settings.input):
        raise UserError(f"Give a model and rows to score: autoctr {command} model=DIR input=FILE")
    source = Path(settings.model).expanduser()
    model = Model.load(source)
    inputs = find_files(settings.input, "input")
    dialect = _input_dialect(settings.dataset, model.encoder, inputs)
    dialect, notices = survey_lists(inputs, dialect)
    if isinstance(settings, LabelledScoringSettings) and settings.outcomes:
        dialect = _with_outcomes(settings, model, inputs, dialect, keep_unresolved)
        notices += dialect.attribution.notices
    for notice in notices:
        log.warning("%s", notice)
    hardware = scoring_hardware(settings)
    hardware.activate()
    return NewRows(source, model, inputs, dialect, Scoring(model, inputs, dialect, hardware))


def refuse_unread_keys(settings: LabelledScoringSettings) -> None:
    """Refuse the keys that describe an input, in a run that has no `input` and would silently ignore them."""
    input_keys = {f"dataset.{key}": value for key, value in vars(settings.dataset).items()}
    input_keys |= {"group": settings.group, "outcomes": settings.outcomes}
    for key, value in input_keys.items():
        if value is not None:
            raise UserError(f"{key} says how to read input=FILE, but input is not set. Leave {key} out.")


def _input_dialect(asked: InputSettings, encoder: Encoder, inputs: list[Path]) -> Dialect:
    """Return how to read the inputs: like the training files, unless the user or their dates say otherwise.

    Inputs of JSON lines are also checked for misspelt keys, which would be read as missing cells.
    """
    trained = encoder.dialect
    dialect = replace(
        trained,
        encoding=asked.encoding or trained.encoding,
        separator=asked.separator or trained.separator,
        multiline=trained.multiline if asked.multiline is None else asked.multiline,
    )
    if not asked.encoding and trained.encoding != Dialect.encoding:
        log.warning(
            "The input is read as %s, like the training files. See dataset.encoding.", trained.encoding
        )
    for path in inputs:
        check_keys(path, dialect, encoder.columns, encoder.joins.columns)
    if asked.timezone:
        dialect = _in_timezone(dialect, asked.timezone, encoder)
    day_first = asked.day_first
    if day_first is None:
        day_first = reading_order(day_order_in(inputs, dialect, encoder.time_columns), trained.day_first)
    return replace(dialect, day_first=day_first)


def _with_outcomes(
    settings: LabelledScoringSettings,
    model: Model,
    inputs: list[Path],
    dialect: Dialect,
    keep_unresolved: bool,
) -> Dialect:
    """Return the dialect under which the inputs are labelled by `outcomes`, as the training log was."""
    if not dialect.outcomes:
        raise UserError(
            "outcomes: the model was not fitted with dataset.outcomes, so it has no key and window to join "
            "them by. Give the labels as a column of the input."
        )
    entries = _outcome_entries(settings.outcomes or (), dialect.outcomes)
    files = {entry: find_files(entry.path, "outcomes") for entry in entries}
    dialect = replace(dialect, impression_time=settings.dataset.time or dialect.impression_time)
    encoder = model.encoder
    request = encoder.request.name if encoder.request else None
    in_ledger = None
    if keep_unresolved:  # only an update can credit an outcome to an impression of an earlier input
        in_ledger = functools.partial(
            follows_earlier, model.ledger, encoder, Respeller(encoder, model.memory)
        )
    return attribute(inputs, dialect, files, encoder.labels, request, keep_unresolved, in_ledger)


def _outcome_entries(given: OutcomePaths, trained: Sequence[OutcomeFile]) -> list[OutcomeFile]:
    """Return the entries of the model's `dataset.outcomes` for which files are given, with their paths."""
    labels = [entry.label for entry in trained]
    example = f"outcomes=[{','.join(['FILE'] * len(labels))}]" if len(labels) > 1 else "outcomes=FILE"
    if isinstance(given, dict):
        if len(set(labels)) < len(labels):
            raise UserError(f"outcomes: the model has several files for one label. List them: {example}")
        return [
            replace(trained[label_position(label, labels, "outcomes")], path=path)
            for label, path in given.items()
        ]
    paths = [given] if isinstance(given, str) else given
    if len(paths) != len(trained):
        raise UserError(
            f"outcomes: the model needs {len(trained)} of them, not {len(paths)}, for "
            f"{', '.join(labels)}. Give {example} in that order, or name each label, as in "
            f"outcomes.{labels[0]}=FILE."
        )
    return [replace(entry, path=path) for entry, path in zip(trained, paths, strict=True)]


def _in_timezone(dialect: Dialect, timezone: str, encoder: Encoder) -> Dialect:
    """Return the dialect for an input whose times are in `timezone` wherever they state no zone.

    The reader converts times to what training had, either instants or the readings of a local clock. A model
    that reads times but has not recorded which of the two it had is therefore refused.
    """
    is_recorded = dialect.timezone or dialect.time_forms
    if encoder.time_columns and not is_recorded:
        raise UserError(
            "dataset.timezone: the model does not record whether its times had a zone. Write the input's "
            "times as training had them, or fit it again with that key."
        )
    return replace(dialect, input_timezone=timezone)
