"""A model, and files to read as it read its own: what the commands that score new rows share."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy.special import logit

from autoctr_cli.config.commands import LabelledScoringSettings, ScoringSettings
from autoctr_cli.config.dataset import SAMPLED_LABELS, Dialect, KeyColumns
from autoctr_cli.config.labels import position
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.data.io.reader import Chunk, check_keys, column_names, locate
from autoctr_cli.data.schema.day_order import day_order_in, reading_order
from autoctr_cli.data.schema.keys import row_keys, row_times
from autoctr_cli.data.schema.labels import contradiction_notices, contradictions
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.model import Model
from autoctr_cli.model.scoring import Outcomes, Scoring, ScoringStats
from autoctr_cli.nn.hardware import scoring_hardware
from autoctr_cli.store.groups import among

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
    if asked.multiline is not None:
        dialect = replace(dialect, multiline=asked.multiline)
    if not asked.encoding and learnt.encoding != Dialect.encoding:
        log.warning(
            "The input is read as %s, like the training files. See dataset.encoding.", learnt.encoding
        )
    for path in inputs:
        check_keys(path, dialect, model.encoder.columns, model.encoder.joins.columns)
    if asked.timezone:
        dialect = _in_timezone(dialect, asked.timezone, model.encoder)
    order = asked.day_first
    if order is None:
        order = reading_order(day_order_in(inputs, dialect, model.encoder.dated), learnt.day_first)
    dialect = replace(dialect, day_first=order)
    hardware = scoring_hardware(settings)
    hardware.activate()
    return NewRows(source, model, inputs, dialect, Scoring(model, inputs, dialect, hardware))


def _in_timezone(dialect: Dialect, timezone: str, encoder: Encoder) -> Dialect:
    """Times are converted to what training had: instants, or the readings of this zone's clock."""
    is_unrecorded = encoder.dated and not (dialect.timezone or dialect.time_forms)
    if is_unrecorded:
        raise UserError(
            "dataset.timezone: the model does not record whether its times had a zone. Write the input's "
            "times as training had them, or fit it again with that key."
        )
    return replace(dialect, input_timezone=timezone)


@dataclass(frozen=True)
class LabelledRows:
    """One label of an input, as one model scored it."""

    rows: Rows  # without features. Its users are the groups, if there is a `group` but no user
    logits: np.ndarray  # [rows]
    scored: ScoringStats
    keys: KeyColumns  # those that the input has
    group: str | None  # the column of GAUC
    groups: np.ndarray | None  # as `row_keys` gives them
    ids: dict[str, np.ndarray]  # of the user and item columns, where the model has a vocabulary
    columns: dict[str, pa.ChunkedArray]  # the cells of the `by` columns, as keys
    outcomes: Outcomes
    label: int = 0  # its position among the model's
    contradictions: int = 0

    @property
    def metrics(self) -> Metrics:
        return replace(self.rows, all_users=self.groups).score(self.logits)


def score_labelled(
    settings: LabelledScoringSettings, new: NewRows, by: Sequence[str] = ()
) -> list[LabelledRows]:
    """Each label that has both classes, or the one that `dataset.label` picks. It also reads `group`."""
    encoder, rate = new.model.encoder, settings.dataset.negative_rate
    outcomes, keys = outcome_columns(settings, new), key_columns(settings, new, by)
    group, dialect = settings.group or keys.user, new.dialect
    if keys.time and keys.time not in encoder.dated and settings.dataset.day_first is None:
        order = reading_order(day_order_in(new.inputs, dialect, [keys.time]), dialect.day_first)
        dialect = replace(dialect, day_first=order)
    if rate is None and new.model.negative_rate < 1:
        log.warning(
            "These rows are taken to have all their non-clicks. If they are sampled "
            "as the training rows were, add dataset.negative_rate=%g.",
            new.model.negative_rate,
        )
    hashed = {name for name in (keys.user, group) if name}
    fields = [
        v for v in encoder.categorical if v.name in (keys.user, keys.item) and v.reading.kind == "category"
    ]

    def read(chunk: Chunk, probabilities: np.ndarray) -> dict[Any, Any]:
        found: dict[Any, Any] = {
            "labels": encoder.read_labels(chunk, outcomes.labels),
            "logits": (logit(probabilities) - math.log(rate or 1)).astype(np.float32),
        }
        if (weights := outcomes.weights(chunk)) is not None:
            found["weights"] = weights.astype(np.float64)
        if outcomes.impressions:
            found["parts"] = outcomes.parts(chunk)
        if keys.time:
            found["times"] = row_times(replace(chunk, dialect=dialect), keys.time)
        found |= {("keys", name): row_keys(chunk, name) for name in hashed}
        found |= {("ids", field.name): np.take(*field.coded(chunk)) for field in fields}
        return found | {("cells", name): cells.keys(chunk, name) for name in by}

    others = [name for name in (keys.time, *sorted(hashed), *by) if name]
    if not (parts := list(new.scoring.map(read, others, False, outcomes))):
        raise UserError(f"input: {settings.input} has no rows.")
    columns = {
        name: pa.chunked_array([part.pop(("cells", name)) for part in parts]) for name in dict.fromkeys(by)
    }
    whole = {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}
    users, groups = (whole.get(("keys", name)) for name in (keys.user or group, group))
    arrays = whole["labels"], None, whole.get("weights"), whole.get("times"), users
    rows = Rows(Encoded(None, None, None), *arrays, encoder.labels, whole.get("parts"))
    found, lacking = [], []
    picked, counts = picked_label(settings, encoder), warn_of_contradictions(rows)
    for label, (own, logits) in enumerate(rows.by_label(whole["logits"])):
        if picked not in (None, label) or not outcomes.labels[label]:
            continue
        if not own.has_both_classes:
            counted, clicks = own.counts(own.given_weights > 0)
            lacking.append(
                f"{settings.input} has {clicks} clicks in {counted} rows of column "
                f"{outcomes.labels[label]!r}. The scores need both classes."
            )
            continue
        at = slice(None) if own.subset is None else own.subset
        ids = {field.name: whole["ids", field.name][at] for field in fields}
        kept = {name: each if own.subset is None else each.take(at) for name, each in columns.items()}
        facts = new.scoring.scored, keys, group, groups, ids, kept, outcomes, label, counts[label]
        found.append(LabelledRows(own, logits, *facts))
    if not found:
        raise UserError(lacking[0])
    for problem in lacking:
        log.warning("%s", problem)
    return found


def warn_of_contradictions(rows: Rows) -> list[int]:
    """How many rows contradict each label's place in `dataset.follows`."""
    counts = contradictions(rows.labels, rows.label_specs)
    for notice in contradiction_notices(counts, (rows.labels == 1).sum(0), rows.label_specs):
        log.warning("%s", notice)
    return counts.tolist()


def picked_label(settings: LabelledScoringSettings, encoder: Encoder) -> int | None:
    """Return the position of the one label of a multi-label model that `dataset.label` names, or None."""
    asked = settings.dataset.label
    if (
        not (encoder.is_multi_label and asked)
        or len(names := [asked] if isinstance(asked, str) else asked) > 1
    ):
        return None
    return position(names[0], encoder.label_names, "dataset.label")


def refuse_unread_keys(settings: LabelledScoringSettings) -> None:
    """For a run without `input`, on which the keys that describe one would silently have no effect."""
    keys = {f"dataset.{key}": value for key, value in vars(settings.dataset).items()}
    for key, value in (keys | {"group": settings.group}).items():
        if value is not None:
            raise UserError(f"{key} says how to read input=FILE, and there is none. Leave it out.")


def outcome_columns(settings: LabelledScoringSettings, rows: NewRows) -> Outcomes:
    """The labels, and the weight if the log has one."""
    encoder, path, asked = rows.model.encoder, rows.inputs[0], settings.dataset
    names, weight = column_names(path, rows.dialect, encoder.columns), asked.weight
    if encoder.is_multi_label and (asked.negative_rate or 1) < 1:
        raise UserError(f"dataset.negative_rate {SAMPLED_LABELS}")
    labels = _label_columns(
        settings, encoder, [*names, *encoder.joins.columns] if encoder.is_multi_label else names, path
    )
    if encoder.weight and not weight:
        weight = encoder.weight if among([encoder.weight], names) else None
        if not weight:
            log.warning("%s has no column %r, so all rows weigh the same.", path, encoder.weight)
    impressions = _impressions_column(asked.impressions, encoder, names, path)
    return Outcomes(labels, weight, asked.negative_rate or 1.0, impressions)


def _impressions_column(asked: str | None, encoder: Encoder, names: list[str], path: Path) -> str | None:
    """Return the column that was asked for, or else the one that the model was fitted with."""
    column = asked or encoder.impressions
    if not column:
        return None
    if any(label.positive for label in encoder.labels):
        raise UserError(
            "dataset.impressions is for labels that are counts, and this model has dataset.positive."
        )
    try:
        locate(column, names, path)
    except UserError as error:
        raise UserError(
            f"{error} The labels count clicks out of that column. Name it with dataset.impressions=NAME, "
            "or add a column of ones if each row is one impression."
        ) from None
    return column


def _label_columns(
    settings: LabelledScoringSettings, encoder: Encoder, names: list[str], path: Path
) -> tuple[str | None, ...]:
    """Return each label's column in the input, or None where it has none.

    A multi-label input may lack the labels that were not named, as long as it has one.
    """
    asked, picked = settings.dataset.label, picked_label(settings, encoder)
    given = (asked,) if isinstance(asked, str) else asked
    labels = given if given and picked is None else encoder.label_names
    if len(labels) != len(encoder.label_names):
        own = ", ".join(encoder.label_names)
        raise UserError(f"dataset.label names {len(labels)} columns, and the model's labels are: {own}.")
    present = [name for name in labels if among([name], names)]
    for name in labels[:1] if not (given or present) else given or present:
        try:
            locate(name, names, path)
        except UserError as error:
            key = "[NAME,...]" if encoder.is_multi_label else "NAME"
            raise UserError(
                f"{error} Name the label column with dataset.label={key}, or use `predict`."
            ) from None
    for name in (name for name in labels if name not in present):
        log.warning("%s has no column %r, so that label is not known.", path, name)
    return tuple(name if name in present else None for name in labels)


def key_columns(settings: LabelledScoringSettings, rows: NewRows, by: Sequence[str]) -> KeyColumns:
    """Those named, or else the model's where the input has them. A column that was named must be there."""
    encoder = rows.model.encoder
    headers = {path: column_names(path, rows.dialect, encoder.columns) for path in rows.inputs}
    headers = {
        path: [*names, *(n for n in encoder.joins.columns if not among([n], names))]
        for path, names in headers.items()
    }
    asked = {key: getattr(settings.dataset, key) for key in vars(rows.model.key_columns)}
    named = [(f"dataset.{key}", name) for key, name in asked.items()]
    for key, name in (*named, ("group", settings.group), *(("by", name) for name in by)):
        if not name:
            continue
        for path, names in headers.items():
            try:
                locate(name, names, path)
            except UserError as error:
                raise UserError(f"{key}: {error}") from None
    found = {}
    for key, learnt in vars(rows.model.key_columns).items():
        name = asked[key] or learnt
        if name and (lacking := [path for path, names in headers.items() if not among([name], names)]):
            cure = f"If it has another name, add dataset.{key}=NAME."
            log.warning("%s has no column %r, so there are no scores by %s. %s", lacking[0], name, key, cure)
        elif name:
            found[key] = next(iter(among([name], encoder.features)), name)
    return KeyColumns(**found)
