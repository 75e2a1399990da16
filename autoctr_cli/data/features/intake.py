"""What becomes of a program's own rows before they are scored or observed, in a model and in a bundle."""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.features.encoder import Encoder
from autoctr_cli.data.features.respelling import Remarks, Respeller
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.memory.events import Events
from autoctr_cli.data.memory.memory import Memory
from autoctr_cli.data.memory.notices import latest_plausible
from autoctr_cli.data.schema import times

NO_MEMORY = "This model has no memory, so `observe` changes nothing."


@dataclass(frozen=True)
class Outcomes:
    """Where an input has its labels, from which a live memory learns as the rows go by."""

    label: str
    weight: str | None
    negative_rate: float


def joined(encoder: Encoder, respeller: Respeller, chunk: Chunk, remarks: Remarks) -> Chunk:
    """Respelt, with the order of day and month that it shows, and with its side columns."""
    shown = times.day_order(cells.keys(chunk, name) for name in encoder.dated)
    order = times.reading_order(shown, chunk.dialect.day_first, lambda x: remarks.update({("", "order"): x}))
    if order != chunk.dialect.day_first:
        chunk = replace(chunk, dialect=replace(chunk.dialect, day_first=order))
    return encoder.joins.join(respeller.respell(chunk, remarks))


def labelled_events(encoder: Encoder, chunk: Chunk, outcomes: Outcomes) -> Events:
    weights = cells.weights(chunk, outcomes.weight) if outcomes.weight else None
    labels = encoder.labels(chunk, outcomes.label)
    return encoder.events(chunk, needs_times=True).labelled(labels, weights, outcomes.negative_rate)


def observed_events(encoder: Encoder, memory: Memory, chunk: Chunk) -> Events:
    """Of a joined chunk of whole traffic, which need not have the weights."""
    weight = encoder.weight if encoder.weight in chunk.columns else None
    events = labelled_events(encoder, chunk, Outcomes(encoder.dialect.label, weight, 1.0))
    if clock := memory.design.time:
        future = events.times > latest_plausible(memory)
        chunk.refuse_any(clock, future, "is in the future. Mend it, or leave the row out.")
    return events


def check_ranking(context: object, top: Any) -> None:
    if not isinstance(context, Mapping):
        raise UserError(f"context must be a dict, not a {type(context).__name__}.")
    if top is not None and not (hasattr(top, "__index__") and operator.index(top) >= 0):
        raise UserError(f"top must be a whole number of 0 or more, not {top!r}.")


def ranked(probabilities: np.ndarray, top: int | None) -> tuple[np.ndarray, np.ndarray]:
    order = np.argsort(-probabilities, kind="stable")[:top]
    return order, probabilities[order]
