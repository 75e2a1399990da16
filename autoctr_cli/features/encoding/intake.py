"""The steps before and after scoring that a model and a bundle share, so that both answer alike.

Before scoring, new rows are respelt and joined, and labelled ones become events for the memory. Afterwards,
the probabilities are named or ranked.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoctr_cli.config.labels import by_position
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import impressions
from autoctr_cli.data.schema.day_order import day_order, reading_order
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.memory.events import Events

PROBABILITY = "probability"  # the name of the main label's output
NO_MEMORY = "This model has no memory of earlier rows, so `observe` changes nothing."
_MAX_WEIGHT = 1e300  # of a label in a ranking; up to here, the weighted sum cannot overflow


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


def respell_and_join(encoder: Encoder, respeller: Respeller, chunk: Chunk, remarks: Remarks) -> Chunk:
    """Make a chunk of new rows ready for `Encoder.encode`: respell its categories and join its side tables.

    If the chunk's dates show whether the day or the month comes first, they are read that way. Warnings for
    the user are added to `remarks`.
    """

    def warn(message: str) -> None:
        remarks["", "order"] = message

    shown = day_order(cells.keys(chunk, name) for name in encoder.time_columns)
    day_first = reading_order(shown, chunk.dialect.day_first, warn)
    if day_first != chunk.dialect.day_first:
        chunk = replace(chunk, dialect=replace(chunk.dialect, day_first=day_first))
    return encoder.joins.join(respeller.respell(chunk, remarks))


def labelled_events(encoder: Encoder, chunk: Chunk, outcomes: Outcomes) -> Events:
    """Return a joined chunk as the labelled and weighted events that the encoder's memory learns from."""
    chunk = outcomes.by_outcome(chunk)
    weights = outcomes.weights(chunk)
    labels = encoder.read_labels(chunk, outcomes.labels)
    return encoder.events(chunk, needs_times=True).labelled(labels, weights, outcomes.negative_rate)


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


def ranked(
    probabilities: Mapping[str, np.ndarray], top: int | None, weights: Any = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the `top` best rows, best first, and their scores. None keeps all the rows.

    `probabilities` is as `by_name` gives it. A row's score is its probability of the main label, or, if
    `weights` maps label names to numbers, the weighted sum of its probabilities. Ties keep their order.

    >>> order, scores = ranked({"click": np.array([0.1, 0.4, 0.2])}, top=2)
    >>> order.tolist(), scores.tolist()
    ([1, 2], [0.4, 0.2])
    """
    columns = list(probabilities.values())
    scores = columns[0]
    if weights is not None:
        weight_by_label = _checked_weights(weights, list(probabilities))
        scores = np.sum([float(weight) * columns[label] for label, weight in weight_by_label.items()], 0)
    order = np.argsort(-scores, kind="stable")[:top]
    return order, scores[order]


def _checked_weights(weights: Any, label_names: list[str]) -> dict[int, Any]:
    """Return a user's ranking weights by the position of their labels, or refuse them."""
    if not (isinstance(weights, Mapping) and weights):
        example = {label_names[0]: 1}
        raise UserError(f"weights must map labels to numbers, as in {example}.")
    named = {str(name): weight for name, weight in weights.items()}
    weight_by_label = by_position(named, label_names, "weights")
    for weight in weight_by_label.values():
        if not (isinstance(weight, int | float | np.number) and -_MAX_WEIGHT < weight < _MAX_WEIGHT):
            shown = str(weight)[:SHOWN_CHARACTERS]
            raise UserError(f"weights must be numbers between -1e300 and 1e300, not {shown!r}.")
    return weight_by_label
