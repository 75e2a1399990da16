"""Score a labelled input with a model, for `evaluate`, `compare models=` and `importance model=`.

The input is streamed through the model in chunks. Only what the metrics need is kept of each row.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import logit

from autoctr_cli.config.commands import LabelledScoringSettings
from autoctr_cli.config.dataset import KeyColumns
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.day_order import day_order_in, reading_order
from autoctr_cli.data.schema.keys import row_keys, row_times
from autoctr_cli.data.schema.labels import contradiction_notices, contradictions
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.scoring import Scored, ScoringStats
from autoctr_cli.workflows.input_columns import key_columns, outcome_columns, picked_label
from autoctr_cli.workflows.new_rows import NewRows

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledRows:
    """The rows of an input in which one label is known, with one model's logits for that label.

    Attributes:
        label: The label's position among the model's labels.
        rows: The rows' labels, weights, times, users and requests, without other features. If the input has
            no user column, the groups of GAUC stand in for the users.
        logits: The model's logits as shown, as float32 [rows].
        relevance: The same without the positions' terms.
        ids: By column, the vocabulary ids [rows] of the users and items, where the model has a vocabulary.
        columns: By column, the cells [rows] that the scores are to be broken down by.
        contradictions: How many rows have this label without the label that it follows.
        outcomes: The input's columns of labels, weights and impressions.
        keys: The input's time, user and item columns.
        group: The column that groups the rows for GAUC.
        groups: The hashes of that column. Like `rows.all_users`, they cover all the rows of the input.
        scored: The statistics of scoring the whole input.
    """

    label: int
    rows: Rows
    logits: np.ndarray
    relevance: np.ndarray
    ids: dict[str, np.ndarray]
    columns: dict[str, pa.ChunkedArray]
    contradictions: int
    outcomes: Outcomes
    keys: KeyColumns
    group: str | None
    groups: np.ndarray | None
    scored: ScoringStats

    @property
    def metrics(self) -> Metrics:
        """The metrics of the logits, with GAUC by `group`."""
        return replace(self.rows, all_users=self.groups).score(self.logits, self.relevance)


class _Extract(NamedTuple):
    """What is kept of some scored rows. Each array has one entry for each of those rows."""

    arrays: dict[str, np.ndarray]  # labels and logits, and any relevance, requests, weights, parts and times
    hashes: dict[str, np.ndarray]  # by column, for the user and the group of GAUC
    ids: dict[str, np.ndarray]  # by column, for the user and the item
    cells: dict[str, Any]  # by column, the Arrow arrays that the scores are to be broken down by


def score_labelled(
    settings: LabelledScoringSettings, new_rows: NewRows, by: Sequence[str] = ()
) -> list[LabelledRows]:
    """Score the input, and return the result for each label that it has, or for the one in `dataset.label`.

    `by` names further columns whose cells are kept, to break the scores down by. A label whose rows are all
    of one class is left out with a warning, and a `UserError` is raised if that leaves no label.
    """
    encoder = new_rows.model.encoder
    outcomes = outcome_columns(settings, new_rows)
    keys = key_columns(settings, new_rows, by)
    group = settings.group or keys.user

    extract = _score_and_extract(settings, new_rows, outcomes, keys, group, by)
    _warn_of_missing_placement(str(settings.input), encoder, extract)
    groups = extract.hashes[group] if group else None
    rows = Rows(
        Encoded(None, None, None, extract.arrays.get("requests")),
        extract.arrays["labels"],
        all_weights=extract.arrays.get("weights"),
        all_times=extract.arrays.get("times"),
        all_users=extract.hashes[keys.user] if keys.user else groups,
        label_specs=encoder.labels,
        all_parts=extract.arrays.get("parts"),
    )
    relevance = extract.arrays.get("relevance", extract.arrays["logits"])
    picked = picked_label(settings, encoder)
    contradiction_counts = warn_of_contradictions(rows)

    results = []
    problems = []
    for label, (label_rows, logits) in enumerate(rows.by_label(extract.arrays["logits"])):
        column = outcomes.labels[label]
        if not column or picked not in (None, label):
            continue
        if not label_rows.has_both_classes:
            problems.append(_one_class_problem(str(settings.input), column, label_rows))
            continue
        results.append(
            LabelledRows(
                label=label,
                rows=label_rows,
                logits=logits,
                relevance=relevance[rows.known(label), label],
                ids=_at_positions(extract.ids, label_rows.subset),
                columns=_at_positions(extract.cells, label_rows.subset),
                contradictions=contradiction_counts[label],
                outcomes=outcomes,
                keys=keys,
                group=group,
                groups=groups,
                scored=new_rows.scoring.stats,
            )
        )
    if not results:
        raise UserError(problems[0])
    for problem in problems:
        log.warning("%s", problem)
    return results


def warn_of_contradictions(rows: Rows) -> list[int]:
    """Warn of the rows that have a label without the one that it follows, and return their count by label."""
    counts = contradictions(rows.labels, rows.label_specs)
    positives = (rows.labels == 1).sum(0)
    for notice in contradiction_notices(counts, positives, rows.label_specs):
        log.warning("%s", notice)
    return counts.tolist()


def _score_and_extract(
    settings: LabelledScoringSettings,
    new_rows: NewRows,
    outcomes: Outcomes,
    keys: KeyColumns,
    group: str | None,
    by: Sequence[str],
) -> _Extract:
    """Stream the input through the model, and return what is kept of all its rows."""
    encoder = new_rows.model.encoder
    time_dialect = _time_dialect(settings, new_rows, keys.time)
    _warn_if_negative_rate_is_unset(settings, new_rows)
    # The model predicts for unsampled traffic. Dropping non-clicks divides the odds by the share kept.
    sampling_shift = -math.log(outcomes.negative_rate)
    hashed_columns = sorted({name for name in (keys.user, group) if name})
    vocabularies = [
        vocabulary
        for vocabulary in encoder.categorical
        if vocabulary.name in (keys.user, keys.item) and vocabulary.reading.kind == "category"
    ]

    def extract(chunk: Chunk, scored: Scored) -> _Extract:
        arrays = {
            "labels": encoder.read_labels(chunk, outcomes.labels),
            "logits": (logit(scored.probabilities) + sampling_shift).astype(np.float32),
        }
        if scored.positions is not None:
            arrays["relevance"] = (logit(scored.relevance) + sampling_shift).astype(np.float32)
        if scored.requests is not None:
            arrays["requests"] = scored.requests
        weights = outcomes.weights(chunk)
        if weights is not None:
            arrays["weights"] = weights.astype(np.float64)
        if outcomes.impressions:
            arrays["parts"] = outcomes.parts(chunk)
        if keys.time:
            arrays["times"] = row_times(replace(chunk, dialect=time_dialect), keys.time)
        return _Extract(
            arrays,
            hashes={name: row_keys(chunk, name) for name in hashed_columns},
            ids={vocabulary.name: np.take(*vocabulary.coded(chunk)) for vocabulary in vocabularies},
            cells={name: cells.keys(chunk, name) for name in by},
        )

    other_columns = [name for name in (keys.time, *hashed_columns, *by) if name]
    extracts = list(new_rows.scoring.map(extract, other_columns, verbatim=False, outcomes=outcomes))
    if not extracts:
        raise UserError(f"input: {settings.input} has no rows.")
    return _Extract(
        arrays=_join([part.arrays for part in extracts], np.concatenate),
        hashes=_join([part.hashes for part in extracts], np.concatenate),
        ids=_join([part.ids for part in extracts], np.concatenate),
        cells=_join([part.cells for part in extracts], pa.chunked_array),
    )


def _warn_of_missing_placement(source: str, encoder: Encoder, extract: _Extract) -> None:
    """Say what the scores lose if the input lacks the model's request column or its position column."""
    if encoder.request and "requests" not in extract.arrays:
        log.warning(
            "%s has no column %r, so each row is scored by itself and there are no ranking metrics.",
            source,
            encoder.request.name,
        )
    if encoder.position and "relevance" not in extract.arrays:
        log.warning(
            "%s has no column %r, so logloss and calibration do not include the effect of the position.",
            source,
            encoder.position.column,
        )


def _time_dialect(settings: LabelledScoringSettings, new_rows: NewRows, time: str | None) -> Dialect:
    """Return the dialect in which to read the time column.

    The order of day and month has been decided from the columns that the model reads. If the time column is
    not among those, its own dates decide for it.
    """
    dialect = new_rows.dialect
    if not time or time in new_rows.model.encoder.time_columns or settings.dataset.day_first is not None:
        return dialect
    day_first = reading_order(day_order_in(new_rows.inputs, dialect, [time]), dialect.day_first)
    return replace(dialect, day_first=day_first)


def _warn_if_negative_rate_is_unset(settings: LabelledScoringSettings, new_rows: NewRows) -> None:
    """Remind the user of a model that was trained on downsampled rows that the input may be sampled too."""
    if settings.dataset.negative_rate is None and new_rows.model.negative_rate < 1:
        log.warning(
            "The input is assumed to have all its non-clicks. If they were downsampled like those of the "
            "training rows, add dataset.negative_rate=%g.",
            new_rows.model.negative_rate,
        )


def _join(parts: list[dict[str, Any]], concatenate: Callable[[list[Any]], Any]) -> dict[str, Any]:
    """Concatenate the chunks' arrays of each name. `parts` is emptied on the way, to free their memory."""
    return {name: concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}


def _at_positions(columns: dict[str, Any], positions: np.ndarray | None) -> dict[str, Any]:
    """Return the rows at these positions of each NumPy or Arrow array, or all the rows for None."""
    if positions is None:
        return columns
    return {name: values.take(positions) for name, values in columns.items()}


def _one_class_problem(source: str, column: str, rows: Rows) -> str:
    """Return the message for a label column in which the rows that have any weight are all of one class."""
    row_count, clicks = rows.counts(rows.given_weights > 0)
    counts = f"{source} has {clicks} clicks in {row_count} rows of column {column!r}."
    return f"{counts} The scores need both classes."
