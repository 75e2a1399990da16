"""Read and encode the rows that an update has admitted, and split them by time for their three uses."""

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
from autoctr_cli.features.memory.events import Events, MemoryValues
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.notices import refuse_future
from autoctr_cli.features.memory.replay import replay
from autoctr_cli.model.updating.admission import Admission

log = logging.getLogger(__name__)

# What a row is used for, from the oldest rows to the newest.
LEARN = 0
CALIBRATE = 1
SCORE = 2
_USE_ENDS = (0.75, 0.85)  # so 75% of the rows are learnt from, 10% calibrate, and 15% are scored


@dataclass(frozen=True)
class FreshRows:
    """The admitted rows of an update. They are not kept in memory: each method reads the files again.

    All the methods give the rows in the same order as the arrays of `admission`.

    Attributes:
        admission: Which rows of which files are new, and what each adds.
        dialect: How the files are written.
        outcomes: The columns of their labels and weights.
        keys: The names of their time and user columns.
        memory: The old model's point-in-time counts and histories, if it has any.

    Example::

        fresh = FreshRows(admission, dialect, outcomes, model.key_columns, model.memory)
        rows = replace(fresh.outline(model.encoder), features=fresh.encoded(model.encoder))
    """

    admission: Admission
    dialect: Dialect
    outcomes: Outcomes
    keys: KeyColumns
    memory: Memory | None

    def chunks(self, encoder: Encoder) -> Iterator[Chunk]:
        """Yield the rows with their side tables joined. An aggregated row is cut into parts by outcome."""
        others = [*self.outcomes.columns, self.keys.time, self.keys.user]
        wanted = list(dict.fromkeys([*encoder.joined_columns, *filter(None, others)]))
        joins = encoder.joins.only(wanted)
        respeller = Respeller(encoder, self.memory)
        for file in self.admission.files:
            for chunk in encoder.joins.read_unjoined([file.path], self.dialect, wanted, keep_blank=False):
                if admitted := chunk.where(np.isin(chunk.rows, file.rows)):
                    joined = joins.complete(respeller.respell(admitted, Remarks()), wanted)
                    yield self.outcomes.by_outcome(joined)

    def outline(self, encoder: Encoder) -> Rows:
        """Return the rows' labels, weights, times and users, without features."""
        labels = []
        weights = []
        times = []
        users = []
        parts = []
        for chunk in self.chunks(encoder):
            labels.append(encoder.read_labels(chunk, self.outcomes.labels))
            weights.append(self.outcomes.weights(chunk))
            times.append(row_times(chunk, self.keys.time) if self.keys.time else None)
            users.append(row_keys(chunk, self.keys.user) if self.keys.user else None)
            parts.append(self.outcomes.parts(chunk))
        return Rows(
            Encoded(None, None, None),
            np.concatenate(labels),
            all_weights=_concatenated(weights),
            all_times=_concatenated(times),
            all_users=_concatenated(users),
            label_specs=encoder.labels,
            all_parts=_concatenated(parts),
        )

    def events(self, encoder: Encoder) -> Events:
        """Return the rows as the memory reads them, and refuse any that is dated in the future.

        They have their full weight, including any share that was counted before. `Gains.events` removes that.
        """
        assert self.memory
        chunk_events = []
        for chunk in self.chunks(encoder):
            events = labelled_events(encoder, chunk, self.outcomes)
            refuse_future(self.memory, chunk, events.times)
            chunk_events.append(events)
        return Events.join(chunk_events)

    def next_memory(self, encoder: Encoder) -> Memory | None:
        """Return the memory with what these rows add to it, or None if the model has no memory."""
        if not self.memory:
            return None
        events = self.admission.gains.events(self.events(encoder))
        self.memory.rehearse(events)
        return self.memory.with_pending(events).settle()

    def ahead_of_the_rest(self, encoder: Encoder) -> np.ndarray:
        """Return a mask [rows] of those that are dated so far ahead that the memory's clock ignores them."""
        if not (self.memory and self.memory.design.time):
            return np.zeros(len(self.admission.given), bool)
        events = self.events(encoder)
        return events.times > self.memory.with_pending(self.admission.gains.events(events)).newest

    def encoded(self, encoder: Encoder, known: np.ndarray | None = None, outages: bool = False) -> Encoded:
        """Return the rows' features, including those that are looked up in the memory.

        A live memory is replayed, so each row sees the outcomes of the earlier ones. A frozen one is read as
        it is, so that no row sees its own label.

        Args:
            encoder: The encoder of the model that will read the rows.
            known: For a frozen memory, a mask [rows] of the rows that will be learnt from. The other rows see
                the memory with those added, as later traffic will.
            outages: For a live memory, whether some rows see it as if it had not been fed for a while. The
                fit trained on such rows, so that the model copes with a stale memory.
        """
        chunks = map(encoder.encode, self.chunks(encoder))
        encoded = Encoded.join(chunks)
        if not self.memory:
            return encoded
        memory = replace(self.memory, training_only=None)  # none of these rows is from the fit
        events = self.events(encoder)
        if memory.design.lag:
            return encoded.with_memory(self._replay(memory, events, outages))
        return encoded.with_memory(self._look_up_frozen(memory, events, known))

    def _replay(self, memory: Memory, events: Events, outages: bool) -> MemoryValues:
        """Return what a live memory would have given each row, had it been fed the rows in time order."""
        # Every row asks for its features, but only its new share may be counted. So the rows are replayed
        # once without weight, to get the answers, beside the events that hold those shares.
        questions = events._replace(weights=np.zeros_like(events.weights))
        with tempfile.TemporaryFile() as file:
            piece = Spill(file).put(Events.join([questions, self.admission.gains.events(events)]))
            _, answers = replay(memory, [piece], training_pieces=int(outages))
            return answers(0).take(np.arange(len(questions.times)))

    def _look_up_frozen(self, memory: Memory, events: Events, known: np.ndarray | None) -> MemoryValues:
        """Return what a frozen memory gives each row. Rows outside the mask `known` see those inside it."""
        values = memory.look_up(events.values, events.times)
        if known is not None:
            known_events = self.admission.gains.take(known).events(events.take(known))
            extended = memory.with_pending(known_events).settle()
            held_out_values = extended.look_up(events.values[~known], events.times[~known])
            for array, held_out_array in zip(values, held_out_values, strict=True):
                array[~known] = held_out_array
        return values


def assign_uses(rows: Rows, seed: int) -> np.ndarray:
    """Return each row's use [rows]: `LEARN` for the oldest, then `CALIBRATE`, and `SCORE` for the newest.

    Rows of the same time get the same use, unless that would shrink some use to half its size. In that case
    they are divided at random. If any row lacks a time, the order of the input stands for the order in time.
    """
    times = rows.times
    if times is None or np.isnan(times).any():
        log.info("The rows have no times, so the last ones of the input count as the newest.")
        return rows.same_within_row(_uses_in_order(np.arange(len(rows))))
    tie_breakers = stream(seed, "update").random(len(rows))
    uses = _uses_in_order(np.lexsort((tie_breakers, times)))
    start_times = [times[uses == use].min(initial=np.inf) for use in (CALIBRATE, SCORE)]
    uses_by_time = np.searchsorted(start_times, times, "right").astype(np.uint8)
    keeps_over_half = 2 * np.bincount(uses_by_time, minlength=3) > np.bincount(uses, minlength=3)
    return rows.same_within_row(uses_by_time if keeps_over_half.all() else uses)


def _uses_in_order(order: np.ndarray) -> np.ndarray:
    """Return each row's use as uint8 [rows], given the rows' positions from the oldest to the newest."""
    uses = np.empty(len(order), np.uint8)
    uses[order] = np.searchsorted(np.multiply(_USE_ENDS, len(order)), np.arange(len(order)), "right")
    return uses


def _concatenated(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Join the chunks' arrays of something optional, such as weights. Return None if they have none."""
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if present else None
