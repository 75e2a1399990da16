"""Read and encode the rows that an update has admitted."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.dataset import KeyColumns
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.io.reader import Chunk, column_names
from autoctr_cli.data.schema.keys import NO_KEY, SECOND, row_keys, row_times
from autoctr_cli.data.schema.request_index import RequestIndex
from autoctr_cli.data.schema.requests import find_requests
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.intake import Outcomes
from autoctr_cli.features.encoding.placement import positions_in, request_column, time_column
from autoctr_cli.features.encoding.respelling import Remarks, Respeller
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.identity.files import optional_columns
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.memory.events import BEFORE_ALL, Events, MemoryValues
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.replay import replay
from autoctr_cli.features.position import NO_POSITION
from autoctr_cli.model.updating.admission import Admission
from autoctr_cli.model.updating.unresolved import Carried, UnresolvedRows


@dataclass(frozen=True)
class FreshRows:
    """The rows of an update. Their features are not kept in memory: each method reads the files again.

    They are the rows of `admission` in its order, and then the earlier rows that this update resolves. Those
    have been counted, so they come only with their features and labels.

    Attributes:
        admission: Which rows of which files are new, and what each adds.
        dialect: How the files are written.
        outcomes: The columns of their labels and weights.
        keys: The names of their time and user columns.
        memory: The old model's point-in-time counts and histories, if it has any.
        carried: What becomes of the rows that the last update left unresolved, if it left any.

    Example::

        fresh = FreshRows(admission, dialect, outcomes, model.key_columns, model.memory)
        rows = replace(fresh.outline(model.encoder), features=fresh.encoded(model.encoder))
    """

    admission: Admission
    dialect: Dialect
    outcomes: Outcomes
    keys: KeyColumns
    memory: Memory | None
    carried: Carried | None = None

    def chunks(self, encoder: Encoder) -> Iterator[Chunk]:
        """Yield the admitted rows, joined and at their requests' times. Aggregated ones come as parts."""
        others = [*self.outcomes.columns, self.keys.time, self.keys.user]
        wanted = list(dict.fromkeys([*encoder.joined_columns, *filter(None, others)]))
        joins = encoder.joins.only(wanted)
        respeller = Respeller(encoder, self.memory)
        read = functools.partial(self._unjoined_chunks, encoder, wanted)
        request = request_column(encoder)
        # The pass that indexes the requests is needed only if some row is later than its request's first.
        needs_index = request and self._has_later_rows
        index = RequestIndex.of(read, request or "", time_column(encoder)) if needs_index else None
        for unmarked in read():
            chunk = index.mark(unmarked) if index else unmarked
            yield self.outcomes.by_outcome(joins.complete(respeller.respell(chunk, Remarks()), wanted))

    def outline(self, encoder: Encoder) -> Rows:
        """Return the rows' labels, weights, times, users and requests, without other features."""
        weights = []
        times = []
        users = []
        parts = []
        for chunk in self.chunks(encoder):
            weights.append(self.outcomes.weights(chunk))
            times.append(row_times(chunk, self.keys.time) if self.keys.time else None)
            users.append(row_keys(chunk, self.keys.user) if self.keys.user else None)
            parts.append(self.outcomes.parts(chunk))
        outline = Rows(
            Encoded(None, None, None, self.admission.requests),
            self.admission.logged.events.labels,
            all_weights=_concatenated(weights),
            all_times=_concatenated(times),
            all_users=_concatenated(users),
            label_specs=encoder.labels,
            all_parts=_concatenated(parts),
            position_table=encoder.position.table if encoder.position else None,
        )
        return self.carried.after(outline) if self.carried else outline

    @functools.cached_property
    def is_new_impression(self) -> np.ndarray:
        """A mask [rows] of the resolved impressions that no model has learnt from. They are a fair sample."""
        return self._with_carried(self.admission.wholly_new & ~self.admission.is_unresolved, True)

    @functools.cached_property
    def new_shares(self) -> np.ndarray:
        """The shares of each row's weight that are to be learnt as an impression and as a click.

        The shape is [rows, labels, 2]. They are 0 in company, and in a row that is or was unresolved, since
        that is learnt once from its final labels.
        """
        admission = self.admission
        shares = ratio(np.stack(admission.label_gains, 2), admission.given[..., None])
        shares[admission.is_unresolved] = 0
        if self.carried:
            shares[np.isin(admission.logged.impressions.cells, self.carried.cells)] = 0
        return self._with_carried(shares, 1)

    def events(self, encoder: Encoder) -> Events:
        """Return the admitted rows as the memory reads them, with the ids of this encoder.

        They have their full weight, including any share that was counted before. `Gains.events` removes that.
        """
        events = self.admission.logged.events
        if not events.items.size:
            return events
        items = [encoder.events(chunk, needs_times=True).items for chunk in self.chunks(encoder)]
        return events._replace(items=np.concatenate(items))

    def next_memory_and_ledger(self, encoder: Encoder) -> tuple[Memory | None, Ledger]:
        """Return the memory, if the model has one, and the ledger with what the input adds to them."""
        if not self.memory:
            return None, self.admission.ledger
        events = self.events(encoder)
        added = self._added(events)
        self.memory.rehearse(added)
        return self.memory.with_pending(added).settle(), self.admission.ledger_with_items(events.items)

    def ahead_of_the_rest(self) -> np.ndarray:
        """Return a mask [rows] of those that are dated so far ahead that the memory's clock ignores them."""
        events = self.admission.logged.events
        is_ahead = np.zeros(len(events.times), bool)
        if self.memory and self.memory.design.time:
            is_ahead = events.times > self.memory.with_pending(self._added(events)).newest
        return self._with_carried(is_ahead, False)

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
        parts = [self.carried.resolved.features] if self.carried else []
        if admitted_count := self.admission.logged.size:
            admitted_known = None if known is None else known[:admitted_count]
            parts.insert(0, self._encode_admitted(encoder, admitted_known, outages))
        return parts[0] if len(parts) == 1 else Encoded.join(parts)

    def still_unresolved(self, encoder: Encoder, outline: Rows, until: int | None) -> UnresolvedRows | None:
        """Return the new impressions whose windows reach beyond the moment `until`, for the next update."""
        admission = self.admission
        logged = admission.logged
        is_open = admission.wholly_new & admission.is_unresolved
        if until is None or not is_open.any():
            return None
        units = outline.units[: logged.size]
        last_moments = np.full(units.max() + 1, BEFORE_ALL)
        np.maximum.at(last_moments, units, logged.marks.moments)
        users = np.full(logged.size, NO_KEY, np.uint64) if outline.users is None else outline.users
        rows = UnresolvedRows(
            features=self._encode_admitted(encoder, known=None, outages=False),
            weights=logged.click_weights,
            times=logged.marks.moments / SECOND if outline.times is None else outline.times[: logged.size],
            users=users[: logged.size],
            cells=logged.impressions.cells,
            anchors=logged.impressions.anchors,
            last_moments=last_moments[units],
        )
        # The other unresolved rows lie before the first of the outcomes, which no later file will mend.
        return rows.take(is_open & (rows.last_moments > until))

    def _unjoined_chunks(self, encoder: Encoder, wanted: list[str]) -> Iterator[Chunk]:
        """Yield the admitted rows with the `wanted` columns, and any request and position."""
        scheme = self.admission.ledger.scheme
        for file in self.admission.files:
            if not len(file.rows):
                continue
            names = column_names(file.path, self.dialect, encoder.joins.sources(wanted))
            columns = [*wanted, *optional_columns(encoder, scheme, names, beside=wanted)]
            for chunk in encoder.joins.read_unjoined([file.path], self.dialect, columns, keep_blank=False):
                if admitted := chunk.where(np.isin(chunk.rows, file.rows)):
                    yield admitted

    @functools.cached_property
    def _has_later_rows(self) -> bool:
        """Whether any row was logged later than the first row of its request."""
        marks = self.admission.logged.marks
        return bool((find_requests(marks.requests, marks.moments).moments != marks.moments).any())

    def _with_carried(self, values: np.ndarray, value: float) -> np.ndarray:
        """Extend the admitted rows' `values` to all the rows, with `value` for the earlier ones."""
        count = self.carried.resolved.size if self.carried else 0
        return np.concatenate([values, np.full((count, *values.shape[1:]), value, values.dtype)])

    def _added(self, events: Events) -> Events:
        """Return all that the input adds to the memory, given the admitted rows' `events`."""
        return Events.join([self.admission.gains.events(events), *self.admission.orphans.events])

    def _encode_admitted(self, encoder: Encoder, known: np.ndarray | None, outages: bool) -> Encoded:
        """Do what `encoded` does for the admitted rows alone."""
        encoded = Encoded.join(_encode_with_positions(encoder, chunk) for chunk in self.chunks(encoder))
        encoded = encoded._replace(requests=self.admission.requests)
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
            piece = Spill(file).put(Events.join([questions, self._added(events)]))
            _, answers = replay(memory, [piece], training_pieces=int(outages))
            return answers(0).take(np.arange(len(questions.times)))

    def _look_up_frozen(self, memory: Memory, events: Events, known: np.ndarray | None) -> MemoryValues:
        """Return what a frozen memory gives each row. Rows outside the mask `known` see those inside it."""
        values = memory.look_up(events.values, events.times)
        if known is not None and not known.all():
            known_events = self.admission.gains.take(known).events(events.take(known))
            extended = memory.with_pending(known_events).settle()
            held_out_values = extended.look_up(events.values[~known], events.times[~known])
            for array, held_out_array in zip(values, held_out_values, strict=True):
                array[~known] = held_out_array
        return values


def ratio(amounts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Return `amounts / totals`, with 0 wherever the total is 0."""
    return np.divide(amounts, totals, out=np.zeros_like(amounts), where=totals > 0)


def _encode_with_positions(encoder: Encoder, chunk: Chunk) -> Encoded:
    """Encode a chunk. If the model has positions, so do all the rows, since only some files may have them."""
    positions = positions_in(encoder, chunk)
    if encoder.position and positions is None:
        positions = np.full(len(chunk), NO_POSITION, np.uint8)
    return encoder.encode(chunk)._replace(positions=positions)


def _concatenated(arrays: Sequence[np.ndarray | None]) -> np.ndarray | None:
    """Join the chunks' arrays of something optional, such as weights. Return None if they have none."""
    present = [array for array in arrays if array is not None]
    return np.concatenate(present) if present else None
