"""What becomes of a program's own rows before they are scored or observed, in a model and in a bundle."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoctr_cli.config.labels import by_position
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import impressions
from autoctr_cli.data.schema.day_order import day_order, reading_order
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.memory.events import Events

PROBABILITY = "probability"
NO_MEMORY = "This model has no memory, so `observe` changes nothing."
_MAX_WEIGHT = 1e300


@dataclass(frozen=True)
class Outcomes:
    """Where an input has its labels, from which a live memory learns as the rows go by."""

    labels: tuple[str | None, ...]  # each label's column, or None if a multi-label input lacks it
    weight: str | None
    negative_rate: float
    impressions: str | None = None  # the column out of which the labels of aggregated rows count clicks

    @property
    def columns(self) -> list[str]:
        return list(filter(None, [*self.labels, self.weight, self.impressions]))

    def by_outcome(self, chunk: Chunk) -> Chunk:
        """Cut aggregated rows into parts of one outcome each. Every reader of labels calls this first."""
        if not self.impressions:
            return chunk
        present = [name for name in self.labels if name]
        return impressions.by_outcome(chunk, present, self.impressions, is_multi_label=len(self.labels) > 1)

    def weights(self, chunk: Chunk) -> np.ndarray | None:
        """Return the weights of the rows that `by_outcome` gave, or None if all weigh the same."""
        return impressions.row_weights(chunk, self.weight)

    def parts(self, chunk: Chunk) -> np.ndarray | None:
        """Return `Rows.all_parts` for the rows that `by_outcome` gave."""
        return impressions.parts_of(chunk)


def joined(encoder: Encoder, respeller: Respeller, chunk: Chunk, remarks: Remarks) -> Chunk:
    """Respelt, with the order of day and month that it shows, and with its side columns."""
    shown = day_order(cells.keys(chunk, name) for name in encoder.dated)
    order = reading_order(shown, chunk.dialect.day_first, lambda x: remarks.update({("", "order"): x}))
    if order != chunk.dialect.day_first:
        chunk = replace(chunk, dialect=replace(chunk.dialect, day_first=order))
    return encoder.joins.join(respeller.respell(chunk, remarks))


def labelled_events(encoder: Encoder, chunk: Chunk, outcomes: Outcomes) -> Events:
    chunk = outcomes.by_outcome(chunk)
    weights = outcomes.weights(chunk)
    labels = encoder.read_labels(chunk, outcomes.labels)
    return encoder.events(chunk, needs_times=True).labelled(labels, weights, outcomes.negative_rate)


def check_ranking(context: object, top: Any) -> None:
    if not isinstance(context, Mapping):
        raise UserError(f"context must be a dict, not a {type(context).__name__}.")
    if top is not None and not (hasattr(top, "__index__") and operator.index(top) >= 0):
        raise UserError(f"top must be a whole number of 0 or more, not {top!r}.")


def output_names(encoder: Encoder) -> list[str]:
    """Return the names of the probabilities in files, graphs and answers.

    The main label's comes first. A multi-label model then has one for each label, including the main one.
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


def ranked(
    probabilities: Mapping[str, np.ndarray], top: int | None, weights: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """By the main label's probability, or by the sum of the labels' under their `weights`."""
    columns = list(probabilities.values())
    scores = columns[0]
    if weights is not None:
        if not (isinstance(weights, Mapping) and weights):
            example = {next(iter(probabilities)): 1}
            raise UserError(f"weights must map labels to numbers, as in {example}.")
        given = by_position({str(name): x for name, x in weights.items()}, list(probabilities), "weights")
        if odd := [
            x
            for x in given.values()
            if not (isinstance(x, int | float | np.number) and -_MAX_WEIGHT < x < _MAX_WEIGHT)
        ]:
            raise UserError(f"weights must be numbers between -1e300 and 1e300, not {str(odd[0])[:60]!r}.")
        scores = np.sum([float(weight) * columns[number] for number, weight in given.items()], 0)
    order = np.argsort(-scores, kind="stable")[:top]
    return order, scores[order]
