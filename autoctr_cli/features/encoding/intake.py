"""The steps before and after scoring that a model and a bundle share, so that both answer alike.

Before scoring, new rows are respelt and joined, and labelled ones become events for the memory. Afterwards,
the probabilities are named.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import impressions
from autoctr_cli.data.schema.day_order import day_order, reading_order
from autoctr_cli.data.schema.delays import delays
from autoctr_cli.data.schema.keys import SECOND, as_moments
from autoctr_cli.data.schema.request_index import request_ids
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.placement import positions_in
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.miss_weights import miss_weights
from autoctr_cli.features.readings.outcome import unreadable_outcomes

PROBABILITY = "probability"  # the name of the main label's output
NO_MEMORY = "This model has no memory of earlier rows, so `observe` changes nothing."

Mark = Callable[[Encoder, Chunk], Chunk]  # gives rows their requests, as `placement.mark_by_ids` does


@dataclass(frozen=True)
class Outcomes:
    """The columns in which an input of new rows has its labels and weights, and how it was sampled.

    >>> Outcomes(labels=("click", None), weight="w", negative_rate=1.0).columns
    ['click', 'w']
    """

    labels: tuple[str | None, ...]  # each label's column, or None if a multi-label input lacks it
    weight: str | None  # the column that weighs the rows
    negative_rate: float  # the share of the non-clicks that the input has kept
    impressions: str | None = None  # the column out of which the labels of aggregated rows count clicks

    @property
    def columns(self) -> list[str]:
        """The names of all the columns that hold labels, weights or impressions."""
        return list(filter(None, [*self.labels, self.weight, self.impressions]))

    def by_outcome(self, chunk: Chunk) -> Chunk:
        """Cut aggregated rows into parts of one outcome each, and return any other chunk as it is.

        Call this before reading a chunk's labels, `weights` or `parts`.
        """
        if not self.impressions:
            return chunk
        present = [name for name in self.labels if name]
        return impressions.by_outcome(chunk, present, self.impressions, is_multi_label=len(self.labels) > 1)

    def weights(self, chunk: Chunk) -> np.ndarray | None:
        """Return the weights [rows] of a chunk from `by_outcome`, or None if all its rows weigh the same."""
        return impressions.row_weights(chunk, self.weight)

    def parts(self, chunk: Chunk) -> np.ndarray | None:
        """Return `Rows.all_parts` for a chunk from `by_outcome`, or None if it is not aggregated."""
        return impressions.parts_of(chunk)


def respell_and_join(
    encoder: Encoder, respeller: Respeller, chunk: Chunk, remarks: Remarks, mark: Mark | None = None
) -> Chunk:
    """Make a chunk of new rows ready for `Encoder.encode`: respell its categories and join its side tables.

    `mark` first gives the rows their requests. Warnings for the user are added to `remarks`.
    """
    chunk = in_shown_day_order(chunk, encoder.time_columns, remarks)
    if mark:
        chunk = mark(encoder, chunk)
    return encoder.joins.join(respeller.respell(chunk, remarks))


def in_shown_day_order(chunk: Chunk, time_columns: list[str], remarks: Remarks) -> Chunk:
    """If the chunk's dates show whether the day or the month comes first, have them read that way."""

    def warn(message: str) -> None:
        remarks["", "order"] = message

    shown = day_order(cells.keys(chunk, name) for name in time_columns)
    day_first = reading_order(shown, chunk.dialect.day_first, warn)
    if day_first == chunk.dialect.day_first:
        return chunk
    return replace(chunk, dialect=replace(chunk.dialect, day_first=day_first))


def labelled_events(encoder: Encoder, chunk: Chunk, outcomes: Outcomes) -> Events:
    """Return a joined chunk as the labelled and weighted events that the encoder's memory learns from.

    The events have the chunk's delays, its requests if it is marked, and its positions if it has the column.
    """
    chunk = outcomes.by_outcome(chunk)
    weights = outcomes.weights(chunk)
    labels = encoder.read_labels(chunk, outcomes.labels)
    events = encoder.events(chunk, needs_times=True).labelled(labels, weights, outcomes.negative_rate)
    events = with_outcome_values(encoder, events, outcome_values(encoder, chunk))
    events = with_delays(encoder, events, chunk, outcomes.labels)
    return with_places(encoder, events, request_ids(chunk), positions_in(encoder, chunk))


def outcome_values(encoder: Encoder, chunk: Chunk) -> np.ndarray | None:
    """Return a chunk's `Events.outcome_values`, with zeros for a column that it lacks."""
    design = encoder.derived.memory
    words = [reading.of_chunk(encoder, chunk) for reading in design.inputs.outcomes] if design else []
    return np.stack(words, 1).view(np.float32) if words else None


def with_outcome_values(encoder: Encoder, events: Events, values: np.ndarray | None) -> Events:
    """Return the events with these values, which wait until every window of `dataset.outcomes` has closed.

    Until then, a play time of 0 would tell that no click is still to come.
    """
    window = round(max((file.seconds for file in encoder.dialect.outcomes), default=0) * SECOND)
    delays = np.full(len(events.times), window) if window and values is not None else None
    return events._replace(outcome_values=values, outcome_delays=delays)


def outcome_remarks(encoder: Encoder, chunk: Chunk) -> Remarks:
    """Warn of each column of outcomes that the memory reads, if labelled rows lack it or a cell is bad."""
    design = encoder.derived.memory
    remarks = Remarks()
    for name in design.inputs.outcome_columns if design else ():
        if name not in chunk.columns:
            remarks[name, "outcome"] = (
                f"{chunk.path} has labels but no column {name!r}. The model reads that outcome of earlier "
                "rows, so it is less accurate without it. Give it together with the labels."
            )
        elif (is_bad := np.take(*cells.by_value(chunk, name, unreadable_outcomes))).any():
            problem = "is neither a number nor yes or no, so this outcome counts as unknown."
            remarks[name, "bad outcome"] = str(chunk.refuse(name, int(is_bad.argmax()), problem))
    return remarks


def with_delays(encoder: Encoder, events: Events, chunk: Chunk, columns: Sequence[str | None]) -> Events:
    """Return a chunk's events with the delays of its labels, which are in these `columns` of the chunk.

    A memory without a time has no use for delays.
    """
    design = encoder.derived.memory
    if not (design and design.time):
        return events
    moments = label_delays(encoder, chunk, columns)
    return events._replace(delays=moments) if moments.any() else events


def label_delays(encoder: Encoder, chunk: Chunk, columns: Sequence[str | None]) -> np.ndarray:
    """Return `Events.delays`. A label waits for those that it follows, which it would give away."""
    names = [column or name for column, name in zip(columns, encoder.label_names, strict=True)]
    seconds = delays(chunk, names)
    return as_moments(np.column_stack([seconds[:, chain].max(1) for chain in encoder.chains]))


def with_places(
    encoder: Encoder, events: Events, requests: np.ndarray | None, positions: np.ndarray | None
) -> Events:
    """Return the events with their requests, and corrected for their positions. Both are as in `Encoded`."""
    design = encoder.derived.memory
    events = events._replace(requests=requests)
    if not (design and encoder.position) or positions is None:
        return events
    weights_by_position = miss_weights(encoder.position.table, encoder.chains, design.click_rates)
    return events._replace(miss_weights=weights_by_position[positions])


def check_ranking(context: object, top: Any) -> None:
    """Refuse the arguments of `rank` unless `context` is a mapping, and `top` is None or a count."""
    if not isinstance(context, Mapping):
        raise UserError(f"context must be a dict, not a {type(context).__name__}.")
    if top is not None and not (hasattr(top, "__index__") and operator.index(top) >= 0):
        raise UserError(f"top must be a whole number of 0 or more, not {top!r}.")


def output_names(encoder: Encoder) -> list[str]:
    """Return the names of the probabilities in scored files, exported graphs and the server's responses.

    The first is the main label's. A multi-label model then has one for each label, including the main one.
    """
    if not encoder.is_multi_label:
        return [PROBABILITY]
    return [PROBABILITY, *(f"{PROBABILITY}_{name}" for name in encoder.label_names)]


def as_outputs(probabilities: Any) -> list[Any]:
    """Split an array or a tensor [rows, labels] into one vector [rows] for each of `output_names`."""
    count = probabilities.shape[1]
    is_multi_label = count > 1
    labels = [0, *range(count)] if is_multi_label else [0]
    return [probabilities[:, label] for label in labels]


def by_name(probabilities: np.ndarray, encoder: Encoder) -> dict[str, np.ndarray]:
    """Split probabilities [rows, labels] into one vector [rows] for each label's name."""
    return dict(zip(encoder.label_names, np.ascontiguousarray(probabilities.T), strict=True))
