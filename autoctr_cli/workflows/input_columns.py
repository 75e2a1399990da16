"""Decide which columns of a labelled input hold its labels, weight, time, user and item.

A column is the one that a `dataset` key names, or else the one that the model was fitted with. As a rule, an
input that lacks a named column is refused, and one that lacks an optional column of the model gets a warning.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from autoctr_cli.config.commands import LabelledScoringSettings
from autoctr_cli.config.dataset import NEGATIVE_RATE_NEEDS_ONE_LABEL, KeyColumns
from autoctr_cli.config.labels import label_position
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.reader import column_names, locate
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.store.groups import matching_columns
from autoctr_cli.workflows.new_rows import NewRows

log = logging.getLogger(__name__)


def outcome_columns(settings: LabelledScoringSettings, new_rows: NewRows) -> Outcomes:
    """Return where the input has its labels, weights and impressions, going by its first file."""
    encoder = new_rows.model.encoder
    asked = settings.dataset
    path = new_rows.inputs[0]
    header = column_names(path, new_rows.dialect, encoder.columns)
    negative_rate = asked.negative_rate or 1.0
    if encoder.is_multi_label and negative_rate < 1:
        raise UserError(f"dataset.negative_rate {NEGATIVE_RATE_NEEDS_ONE_LABEL}")
    # A multi-label model may take some of its labels from a side table.
    possible_labels = [*header, *encoder.joins.columns] if encoder.is_multi_label else header
    return Outcomes(
        labels=_label_columns(settings, encoder, possible_labels, path),
        weight=_weight_column(asked.weight, encoder, header, path),
        negative_rate=negative_rate,
        impressions=_impressions_column(asked.impressions, encoder, header, path),
    )


def key_columns(settings: LabelledScoringSettings, new_rows: NewRows, by: Sequence[str]) -> KeyColumns:
    """Return the input's time, user and item columns, with None for one that some of its files lack.

    Every file must have the columns that the user named for them, and also `settings.group` and the columns
    `by` which the scores are to be broken down.
    """
    model = new_rows.model
    headers = {path: _joined_header(path, new_rows) for path in new_rows.inputs}
    trained = vars(model.key_columns)
    asked = {role: getattr(settings.dataset, role) for role in trained}
    for role, name in asked.items():
        _require_column(f"dataset.{role}", name, headers)
    _require_column("group", settings.group, headers)
    for name in by:
        _require_column("by", name, headers)

    columns = {}
    for role in trained:
        name = asked[role] or trained[role]
        if not name:
            continue
        lacking = [path for path, header in headers.items() if not matching_columns([name], header)]
        if lacking:
            advice = f"If it has another name, add dataset.{role}=NAME."
            log.warning(
                "%s has no column %r, so there are no scores by %s. %s", lacking[0], name, role, advice
            )
        else:
            columns[role] = as_model_spells(name, model.encoder)
    return KeyColumns(**columns)


def picked_label(settings: LabelledScoringSettings, encoder: Encoder) -> int | None:
    """Return the position of the one label of a multi-label model that `dataset.label` names.

    The result is None for a single-label model, and if the key is not set or lists a column for each label.
    """
    names = _named_labels(settings)
    if not encoder.is_multi_label or len(names) != 1:
        return None
    return label_position(names[0], encoder.label_names, "dataset.label")


def as_model_spells(name: str, encoder: Encoder) -> str:
    """Return a column's name with the model's letter case and spacing, if the model reads that column."""
    matches = matching_columns([name], encoder.features)
    return matches[0] if matches else name


def _named_labels(settings: LabelledScoringSettings) -> tuple[str, ...]:
    """Return the columns that `dataset.label` names, which are none if it is not set."""
    asked = settings.dataset.label
    if asked is None:
        return ()
    return (asked,) if isinstance(asked, str) else asked


def _label_columns(
    settings: LabelledScoringSettings, encoder: Encoder, header: list[str], path: Path
) -> tuple[str | None, ...]:
    """Return each label's column in the input, or None where it has none.

    A multi-label input may lack the labels that were not named, as long as it has one.
    """
    named = _named_labels(settings)
    renames_labels = named and picked_label(settings, encoder) is None
    columns = named if renames_labels else encoder.label_names
    if len(columns) != len(encoder.label_names):
        labels = ", ".join(encoder.label_names)
        raise UserError(f"dataset.label names {len(columns)} columns, and the model's labels are: {labels}.")

    present = [name for name in columns if matching_columns([name], header)]
    # Where no label is named or present, the error is about the main one.
    for name in named or present or columns[:1]:
        try:
            locate(name, header, path)
        except UserError as error:
            if name in (entry.label for entry in encoder.dialect.outcomes):
                raise UserError(f"{error} Give the file of its outcomes with outcomes=FILE.") from None
            value = "[NAME,...]" if encoder.is_multi_label else "NAME"
            raise UserError(
                f"{error} Name the label column with dataset.label={value}, or use `predict`."
            ) from None
    for name in columns:
        if name not in present:
            log.warning("%s has no column %r, so that label is not known.", path, name)
    return tuple(name if name in present else None for name in columns)


def _weight_column(asked: str | None, encoder: Encoder, header: list[str], path: Path) -> str | None:
    """Return the column that was asked for, or else the model's if the input has it."""
    if asked or not encoder.weight:
        return asked
    if matching_columns([encoder.weight], header):
        return encoder.weight
    log.warning("%s has no column %r, so all rows weigh the same.", path, encoder.weight)
    return None


def _impressions_column(asked: str | None, encoder: Encoder, header: list[str], path: Path) -> str | None:
    """Return the column that was asked for, or else the model's. The input must have it in either case."""
    column = asked or encoder.impressions
    if not column:
        return None
    if any(label.positive for label in encoder.labels):
        raise UserError(
            "dataset.impressions is for labels that are counts, and this model has dataset.positive."
        )
    try:
        locate(column, header, path)
    except UserError as error:
        raise UserError(
            f"{error} The labels count clicks out of that column. Name it with dataset.impressions=NAME, "
            "or add a column of ones if each row is one impression."
        ) from None
    return column


def _joined_header(path: Path, new_rows: NewRows) -> list[str]:
    """Return the names of a file's columns, followed by those that the model's side tables add."""
    encoder = new_rows.model.encoder
    header = column_names(path, new_rows.dialect, encoder.columns)
    return [*header, *(name for name in encoder.joins.columns if not matching_columns([name], header))]


def _require_column(key: str, name: str | None, headers: dict[Path, list[str]]) -> None:
    """Refuse a column that the config key `key` names, unless every file has it. None names no column."""
    if not name:
        return
    for path, header in headers.items():
        try:
            locate(name, header, path)
        except UserError as error:
            raise UserError(f"{key}: {error}") from None
