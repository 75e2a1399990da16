"""Labelled rows that add to a model: their parts, and what its memory recalls of each."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.dataset import Dialect, KeyColumns
from autoctr_cli.core.seeds import stream
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.keys import row_keys, row_times
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.intake import Outcomes, labelled_events
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import refuse_future
from autoctr_cli.features.memory.replay import replay
from autoctr_cli.model.updating.admission import Admission

log = logging.getLogger(__name__)

LEARN, CALIBRATE, SCORE = range(3)
_ENDS = (0.75, 0.85)  # of the first two parts, as shares of the rows


@dataclass(frozen=True)
class FreshRows:
    """The rows that an admission has let in. Their files are read as often as needed."""

    admission: Admission
    dialect: Dialect
    outcomes: Outcomes
    keys: KeyColumns
    memory: Memory | None

    def chunks(self, encoder: Encoder) -> Iterator[Chunk]:
        """Yield the rows with their side columns. Aggregated rows are cut into parts."""
        others = [*self.outcomes.columns, self.keys.time, self.keys.user]
        wanted = list(dict.fromkeys([*encoder.read, *filter(None, others)]))
        joins = encoder.joins.only(wanted)
        respeller = Respeller(encoder, self.memory)
        for file in self.admission.files:
            for chunk in encoder.joins.unjoined([file.path], self.dialect, wanted, keep_blank=False):
                if admitted := chunk.where(np.isin(chunk.rows, file.rows)):
                    joined = joins.complete(respeller.respell(admitted, Remarks()), wanted)
                    yield self.outcomes.by_outcome(joined)

    def outline(self, encoder: Encoder) -> Rows:
        """Return the rows' labels, weights, times and users, without features."""
        time, user = self.keys.time, self.keys.user
        labels, weights, times, users, parts = [], [], [], [], []
        for chunk in self.chunks(encoder):
            labels.append(encoder.read_labels(chunk, self.outcomes.labels))
            weights.append(self.outcomes.weights(chunk))
            times.append(row_times(chunk, time) if time else None)
            users.append(row_keys(chunk, user) if user else None)
            parts.append(self.outcomes.parts(chunk))
        return Rows(
            Encoded(None, None, None),
            np.concatenate(labels),
            all_weights=_joined(weights),
            all_times=_joined(times),
            all_users=_joined(users),
            label_specs=encoder.labels,
            all_parts=_joined(parts),
        )

    def events(self, encoder: Encoder) -> Events:
        """Return the rows as they are given, including what the memory has of them already."""
        assert self.memory
        parts = []
        for chunk in self.chunks(encoder):
            parts.append(labelled_events(encoder, chunk, self.outcomes))
            refuse_future(self.memory, chunk, parts[-1].times)
        return Events.join(parts)

    def next_memory(self, encoder: Encoder) -> Memory | None:
        """Return the memory with what these rows add to it."""
        if not self.memory:
            return None
        return self.memory.with_pending(self.admission.gains.events(self.events(encoder))).settle()

    def ahead_of_the_rest(self, encoder: Encoder) -> np.ndarray:
        """Mask the rows that are dated so far ahead that the memory's clock does not follow them."""
        if not (self.memory and self.memory.design.time):
            return np.zeros(len(self.admission.given), bool)
        events = self.events(encoder)
        return events.times > self.memory.with_pending(self.admission.gains.events(events)).newest

    def encoded(self, encoder: Encoder, known: np.ndarray | None = None, outages: bool = False) -> Encoded:
        """Return the rows' features, with what the memory recalls for each.

        A live memory is replayed. A frozen one stays as it is, except that the rows outside the mask `known`
        also see those inside it.

        With `outages`, some rows see a live memory that has gone unfed, as the fit's training rows did.
        """
        flat = Encoded(*map(np.concatenate, zip(*map(encoder.encode, self.chunks(encoder)), strict=True)))
        if not self.memory:
            return flat
        memory = replace(self.memory, training_only=None)  # none of these rows is from the fit
        events = self.events(encoder)
        gains = self.admission.gains
        if memory.design.lag:
            asking = events._replace(weights=np.zeros_like(events.weights))
            with tempfile.TemporaryFile() as file:
                pieces = [Spill(file).put(Events.join([asking, gains.events(events)]))]
                _, answers = replay(memory, pieces, training_pieces=int(outages))
                return flat.with_memory(answers(0).take(np.arange(len(asking.times))))
        recalled = memory.look_up(events.values, events.times)
        if known is not None:
            taught = memory.with_pending(gains.take(known).events(events.take(known))).settle()
            for array, newer in zip(
                recalled, taught.look_up(events.values[~known], events.times[~known]), strict=True
            ):
                array[~known] = newer
        return flat.with_memory(recalled)


def _joined(parts: Sequence[np.ndarray | None]) -> np.ndarray | None:
    present = [part for part in parts if part is not None]
    return np.concatenate(present) if present else None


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
