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
from autoctr_cli.config.dataset import Dialect, KeyColumns
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.data.io.reader import Chunk, column_names, locate
from autoctr_cli.data.schema.keys import row_keys, row_times
from autoctr_cli.data.schema.times import day_order_in, reading_order
from autoctr_cli.data.store.groups import among
from autoctr_cli.ensemble.model import Model
from autoctr_cli.ensemble.scoring import Outcomes, Scoring, ScoringStats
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
    if asked.multiline is not None:
        dialect = replace(dialect, multiline=asked.multiline)
    if not asked.encoding and learnt.encoding != Dialect.encoding:
        log.warning(
            "The input is read as %s, like the training files. See dataset.encoding.", learnt.encoding
        )
    order = asked.day_first
    if order is None:
        order = reading_order(day_order_in(inputs, dialect, model.encoder.dated), learnt.day_first)
    dialect = replace(dialect, day_first=order)
    hardware = scoring_hardware(settings)
    hardware.activate()
    return NewRows(source, model, inputs, dialect, Scoring(model, inputs, dialect, hardware))


@dataclass(frozen=True)
class LabelledRows:
    """A labelled input, as one model scored it."""

    rows: Rows  # without features. Its users are the groups, if there is a `group` but no user
    logits: np.ndarray
    scored: ScoringStats
    keys: KeyColumns  # those that the input has
    group: str | None  # the column of GAUC
    groups: np.ndarray | None  # as `row_keys` gives them
    ids: dict[str, np.ndarray]  # of the user and item columns, where the model has a vocabulary
    columns: dict[str, pa.ChunkedArray]  # the cells of the `by` columns, as keys
    outcomes: Outcomes

    @property
    def metrics(self) -> Metrics:
        return replace(self.rows, all_users=self.groups).score(self.logits)


def score_labelled(settings: LabelledScoringSettings, new: NewRows, by: Sequence[str] = ()) -> LabelledRows:
    """Reads `dataset` and `group` of the settings. The input must have both classes."""
    encoder, rate = new.model.encoder, settings.dataset.negative_rate
    label, weight = outcome_columns(settings, new)
    outcomes = Outcomes(label, weight, rate or 1.0)
    keys = key_columns(settings, new, by)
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
            "labels": encoder.labels(chunk, label),
            "logits": (logit(probabilities) - math.log(rate or 1)).astype(np.float32),
        }
        if weight:
            found["weights"] = cells.weights(chunk, weight).astype(np.float64)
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
    labels, weights = whole["labels"], whole.get("weights")
    counted = labels if weights is None else labels[weights > 0]
    if not 0 < (clicks := int(counted.sum())) < len(counted):
        raise UserError(
            f"{settings.input} has {clicks} clicks in {len(counted)} rows of column {label!r}. "
            "The scores need both classes."
        )
    users, groups = (whole.get(("keys", name)) for name in (keys.user or group, group))
    rows = Rows(Encoded(None, None, None), labels, None, weights, whole.get("times"), users)
    ids = {field.name: whole["ids", field.name] for field in fields}
    return LabelledRows(
        rows, whole["logits"], new.scoring.scored, keys, group, groups, ids, columns, outcomes
    )


def refuse_unread_keys(settings: LabelledScoringSettings) -> None:
    """For a run without `input`, on which the keys that describe one would silently have no effect."""
    keys = {f"dataset.{key}": value for key, value in vars(settings.dataset).items()}
    for key, value in (keys | {"group": settings.group}).items():
        if value is not None:
            raise UserError(f"{key} says how to read input=FILE, and there is none. Leave it out.")


def outcome_columns(settings: LabelledScoringSettings, rows: NewRows) -> tuple[str, str | None]:
    """The label, and the weight if the log has one."""
    encoder, path = rows.model.encoder, rows.inputs[0]
    label = settings.dataset.label or encoder.dialect.label
    names = column_names(path, rows.dialect, encoder.columns)
    try:
        locate(label, names, path)
    except UserError as error:
        raise UserError(f"{error} Name the label column with dataset.label=NAME, or use `predict`.") from None
    if settings.dataset.weight or not encoder.weight:
        return label, settings.dataset.weight
    if among([encoder.weight], names):
        return label, encoder.weight
    log.warning("%s has no column %r, so all rows weigh the same.", path, encoder.weight)
    return label, None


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
