"""Labelled rows that a model has not seen: which of them count, their parts, and what it recalls of each."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.dataset import Dialect, KeyColumns
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.seeds import stream
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.features.encoder import Encoded, Encoder
from autoctr_cli.data.features.intake import Outcomes, labelled_events
from autoctr_cli.data.features.respelling import Remarks, Respeller
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.memory.events import Events
from autoctr_cli.data.memory.memory import Memory
from autoctr_cli.data.memory.notices import latest_plausible
from autoctr_cli.data.memory.replay import replay
from autoctr_cli.data.schema.keys import row_keys, row_moments, row_times

log = logging.getLogger(__name__)

LEARN, CALIBRATE, SCORE = range(3)
_ENDS = (0.75, 0.85)  # of the first two parts, as shares of the rows


@dataclass(frozen=True)
class FreshRows:
    """Files, to be read as often as needed. Rows that the memory already holds are left out."""

    inputs: Sequence[Path]
    dialect: Dialect
    outcomes: Outcomes
    keys: KeyColumns
    memory: Memory | None

    def chunks(self, encoder: Encoder) -> Iterator[Chunk]:
        """Joined."""
        others = [*self.outcomes.columns, self.keys.time, self.keys.user]
        wanted = list(dict.fromkeys([*encoder.read, *filter(None, others)]))
        joins, respeller = encoder.joins.only(wanted), Respeller(encoder, self.memory)
        for chunk in encoder.joins.unjoined(self.inputs, self.dialect, wanted, False):
            chunk = joins.complete(respeller.respell(chunk, Remarks()), wanted)
            if self.memory and (clock := self.memory.design.time):
                moments = row_moments(chunk, clock, self.memory.design.calendar, True)
                future = moments > latest_plausible(self.memory)
                chunk.refuse_any(clock, future, "is in the future. Mend it, or leave the row out.")
                chunk = chunk.where(moments > self.memory.newest)
            if len(chunk):
                yield self.outcomes.by_outcome(chunk)

    def outline(self, encoder: Encoder) -> Rows:
        """Their labels, weights, times and users, without features."""
        columns, time, user = self.outcomes.labels, self.keys.time, self.keys.user
        found = [
            (
                encoder.labels(chunk, columns),
                self.outcomes.weights(chunk),
                time and row_times(chunk, time),
                user and row_keys(chunk, user),
                self.outcomes.parts(chunk),
            )
            for chunk in self.chunks(encoder)
        ]
        if not found:
            held = " that are newer than the model's memory" * bool(self.memory and self.memory.design.time)
            raise UserError(
                f"input: {self.inputs[0]} has no rows{held}, so there is nothing to update it with."
            )
        labels, *rest, parts = (
            None if each[0] is None else np.concatenate(each) for each in zip(*found, strict=True)
        )
        assert labels is not None
        return Rows(Encoded(None, None, None), labels, None, *rest, several=encoder.several, all_parts=parts)  # type: ignore[arg-type,misc]

    def events(self, encoder: Encoder) -> Events:
        return Events.join([labelled_events(encoder, chunk, self.outcomes) for chunk in self.chunks(encoder)])

    def encoded(self, encoder: Encoder, known: np.ndarray | None = None) -> Encoded:
        """A live memory is replayed. A frozen one shows the other rows those that are `known`."""
        flat = Encoded(*map(np.concatenate, zip(*map(encoder.encode, self.chunks(encoder)), strict=True)))
        if not (memory := self.memory):
            return flat
        events = self.events(encoder)
        if memory.design.lag:
            with tempfile.TemporaryFile() as file:
                return flat.with_recalled(replay(memory, [Spill(file).put(events)])[1](0))
        recalled = memory.recall(events)
        if known is not None:
            later = memory.with_pending(events.take(known)).settle().recall(events.take(~known))
            for array, newer in zip(recalled, later, strict=True):
                array[~known] = newer
        return flat.with_recalled(recalled)


def split(rows: Rows, seed: int) -> np.ndarray:
    """Each row's part. The newest are scored, and rows of one time stay together if the parts allow it."""
    if (times := rows.times) is None or np.isnan(times).any():
        order = np.arange(len(rows))  # a log is appended to
        log.info("The rows have no times, so the last ones of the input count as the newest.")
    else:
        order = np.lexsort((stream(seed, "update").random(len(rows)), times))
    parts = np.empty(len(rows), np.uint8)
    parts[order] = np.searchsorted(np.multiply(_ENDS, len(rows)), np.arange(len(rows)), "right")
    if times is not None and not np.isnan(times).any():
        whole = np.searchsorted(
            [times[parts == part].min(initial=np.inf) for part in (CALIBRATE, SCORE)], times, "right"
        )
        sizes = np.bincount(whole, minlength=3), np.bincount(parts, minlength=3)
        parts = whole.astype(np.uint8) if (2 * sizes[0] > sizes[1]).all() else parts
    return rows.same_within_row(parts)


def part(rows: Rows, chosen: np.ndarray) -> Rows:
    return replace(rows, subset=np.flatnonzero(chosen))
