"""The rows on which the selector judges features, and what each of them may see of the others."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.fields import TIME_KINDS
from autoctr_cli.data.schema.keys import SECOND, as_moments, combine_hashes
from autoctr_cli.features.encoding.columns import coarse_bins
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.intake import with_outcome_values
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.log_cells import LogCells, SelectedCells
from autoctr_cli.features.memory.design import MemoryDesign, kernels
from autoctr_cli.features.memory.events import Events, Inputs, Questions
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.walking import answers_out_of_fold, walk_features
from autoctr_cli.features.miss_weights import miss_weights
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.schema import Key, Schema
from autoctr_cli.features.smoothing import prior_counts, smoothed_odds
from autoctr_cli.features.survey import survey
from autoctr_cli.features.visibility import Visibility, period_horizons

# The most rows that are used, which bounds the time of a selection whatever the size of the log.
_TRAINING_ROWS = 100_000  # that are scored before there is a model
_HELD_OUT_ROWS = 50_000  # that are scored in each part
_LEARNT_ROWS = 300_000  # that a frozen state learns from
_RECENT_ROWS = 150_000  # that a live state learns from before the first scored row

_MAX_COLUMNS = 100  # those with the most values


@dataclass(frozen=True, eq=False)
class _Part:
    """Some rows of one label, of which those from `first_scored` on are scored."""

    encoded: Encoded
    places: np.ndarray  # as `LogCells` counts them
    times: np.ndarray  # int64 microseconds; 0 without a time
    labels: np.ndarray  # uint8 [rows]
    weights: np.ndarray  # float32 [rows], under which a state counts each row
    offsets: np.ndarray  # float32 [rows]: what each row's position adds to its logit
    first_scored: int
    folds: Visibility | None = None  # where all are scored; a memory with a time does not use them

    @functools.cached_property
    def miss_weights(self) -> np.ndarray:
        """How many non-clicks each row counts as if it is one, as [rows, 1]."""
        return miss_weights(self.offsets[:, None], chains=((0,),), click_rates=())

    @functools.cached_property
    def shown(self) -> np.ndarray:
        """The impressions [rows] that each row counts as, given its position."""
        return self.weights * np.where(self.labels == 0, self.miss_weights[:, 0], np.float32(1))


@dataclass(frozen=True, eq=False)
class Sample:
    """Rows of one label, from which any feature's values can be had without training a model.

    A feature of the memory is computed from the log's own `cells`, by the code that will compute it for all
    the rows. Its states are only younger, since they learn from a limited number of rows. Any other feature
    is computed from the encoded rows. Requests are sampled whole.

    Example::

        sample = Sample.of_held_out(encoder, [(train, valid)], design, cells)
        values = KeyCounts(keys=(("user", "item"),)).sample_values(sample)  # [len(sample.positions), 3]
    """

    encoder: Encoder
    parts: Sequence[_Part]
    design: MemoryDesign | None  # the memory that selected features would join
    positions: np.ndarray  # of the scored rows, among those that were offered for scoring
    evidence: np.ndarray  # each scored row's weight, on a scale on which one independent row has 1
    horizons: Callable[[np.ndarray], np.ndarray] | None = None  # what rows see of a memory with a time
    cells: LogCells | None = None  # which only features of the memory need
    label: int = 0  # the position of the rows' label among the data's

    @classmethod
    def of_training(
        cls,
        encoder: Encoder,
        train: Rows,
        times: np.ndarray,
        design: MemoryDesign,
        periods: int,
        cells: LogCells | None = None,
        label: int = 0,
    ) -> "Sample":
        """Score the latest training rows, for use before any model exists. `times` are those of `train`.

        Each row sees the others as it will in training: after the lag, in earlier `periods`, or out of fold.
        """
        oldest = np.sort(times)[-_TRAINING_ROWS:][0]
        positions = np.flatnonzero(times >= oldest)
        units = np.unique(train.units[positions], return_inverse=True)[1]
        positions = positions[units % max(len(positions) // _TRAINING_ROWS, 1) == 0]
        rows = train.select(positions)
        times = times[positions]
        folds = Visibility.other_folds(rows)
        part = _Part(rows.take(), _places(rows), times, rows.clicks, _weights(rows), _offsets(rows), 0, folds)
        horizons = None
        if design.time:
            horizons = Memory.empty(design).horizons if design.lag else period_horizons(times, periods)
        return cls(encoder, [part], design, positions, train.evidence()[positions], horizons, cells, label)

    @classmethod
    def of_held_out(
        cls,
        encoder: Encoder,
        parts: Sequence[tuple[Rows, Rows]],
        design: MemoryDesign | None,
        cells: LogCells | None = None,
        label: int = 0,
    ) -> "Sample":
        """Score held-out rows. Each of the `parts` has the rows to learn from and the rows to score.

        The first part scores validation rows, and any further one scores a fold of the training rows.

        For a live memory only the first part is used: its earliest held-out rows, which follow the latest
        training rows and see each other after the lag.
        """
        is_live = bool(design and design.lag)
        sampled: list[_Part] = []
        positions = []
        evidence = []
        offered = 0
        for train, held in parts[:1] if is_live else parts:
            if is_live:
                train = train.select(_slice_in_time(train, slice(-_RECENT_ROWS, None)))
                scored = _slice_in_time(held, slice(_HELD_OUT_ROWS))
            else:
                train = train.sample(_LEARNT_ROWS, stream(0, "feature selection"))
                numbers = np.arange(len(held)) if held.requests is None else held.units
                scored = np.flatnonzero(numbers % math.ceil(len(held) / _HELD_OUT_ROWS) == 0)
            first_held_place = 0 if sampled else len(train.all_labels)
            sampled.append(_held_out_part(train, held.select(scored), first_held_place))
            positions.append(offered + scored)
            evidence.append(held.evidence()[scored])
            offered += len(held)
        horizons = Memory.empty(design).horizons if design and is_live else None
        all_positions = np.concatenate(positions)
        return cls(encoder, sampled, design, all_positions, np.concatenate(evidence), horizons, cells, label)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The label of each scored row."""
        return np.concatenate([part.labels[part.first_scored :] for part in self.parts])

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """What each scored row's position adds to its logit, which is 0 in a log without positions."""
        return np.concatenate([part.offsets[part.first_scored :] for part in self.parts])

    @functools.cached_property
    def requests(self) -> RequestGroups | None:
        """The requests of the scored rows, or None if the log has none."""
        if self.parts[0].encoded.requests is None:
            return None
        requests = [part.encoded.requests[part.first_scored :] for part in self.parts]
        return RequestGroups.of(np.concatenate(requests))

    @functools.cached_property
    def click_rate(self) -> float:
        """The click rate of the rows that states learn from, corrected for their positions."""
        part = self.parts[0]
        learnt = slice(part.first_scored or None)
        rate = np.average(part.labels[learnt], weights=part.shown[learnt])
        return float(np.clip(rate, 1e-6, 1 - 1e-6))

    @functools.cached_property
    def learnt_seconds(self) -> float:
        """The time that the rows span from which states learn."""
        part = self.parts[0]
        return float(np.ptp(part.times[: part.first_scored or None])) / SECOND

    def learnt_cells(self, reading: Reading) -> tuple[np.ndarray, np.ndarray]:
        """Return the times [rows] of the rows from which states learn, and a reading's words of them."""
        part = self.parts[0]
        learnt = slice(part.first_scored or None)
        rows = self._selected_cells.places.searchsorted(part.places[learnt])
        return part.times[learnt], self._selected_cells.values(Inputs(readings=(reading,)))[rows]

    @functools.cached_property
    def column_rates(self) -> dict[str, np.ndarray]:
        """The log-odds of each column's frozen click rate, for each scored row."""
        prior = prior_counts(self.click_rate)
        rates = {}
        for name in self.codes[0]:
            rows, clicks = self.counts((name,)).T
            rates[name] = np.log(smoothed_odds(rows, clicks, *prior))
        return rates

    @functools.cached_property
    def schema(self) -> Schema:
        """What the families are told when they propose features."""
        return survey(self)

    def association(self, values: np.ndarray) -> float:
        """Return the correlation of one number of each scored row with the label, in standard errors."""
        centred = values - np.average(values, weights=self.evidence)
        spread = (values.std() + 1e-6) * (self.labels.std() + 1e-6) * self.evidence.sum() ** 0.5
        return float(centred @ (self.evidence * self.labels) / spread)

    def counts(self, key: Key) -> np.ndarray:
        """Return [scored rows, 2]: the rows and clicks of each row's value that a frozen state shows it."""
        counts = []
        for part, codes in zip(self.parts, self.codes, strict=True):
            hashes = combine_hashes(len(part.labels), (codes[name] for name in key))
            distinct, cells = kernels().distinct(hashes)
            amounts = np.column_stack([part.shown, part.weights * part.labels])
            if part.folds:
                counts.append(part.folds.sums(cells, amounts))
                continue
            learnt, scored = np.split(cells, [part.first_scored])
            totals = [np.bincount(learnt, amount[: len(learnt)], len(distinct)) for amount in amounts.T]
            counts.append(np.column_stack([total[scored] for total in totals]))
        return np.concatenate(counts).astype(np.float32)

    def from_memory(self, feature: Feature) -> np.ndarray:
        """Return the columns that a memory with this feature would give: [scored rows, columns]."""
        assert self.design
        self._check_reads(feature)
        design = self.design.holding([feature])
        values = self._selected_cells.values(design.inputs)
        return np.concatenate([self._walked(design, part, values) for part in self.parts])

    def outcome_numbers(self, column: str) -> np.ndarray:
        """Return the number that each row of the first part has in a suspected leak, or NaN."""
        cells = self._selected_cells
        return cells.outcome_numbers(column)[cells.places.searchsorted(self.parts[0].places)]

    def _walked(self, design: MemoryDesign, part: _Part, values: np.ndarray) -> np.ndarray:
        rows = self._events(design, part, values)
        if part.folds and not self.horizons:
            return answers_out_of_fold(design.features[0], design.inputs, rows, part.folds.groups)
        scored = rows.take(slice(part.first_scored, None))
        if self.horizons:
            horizons = self.horizons(scored.times) + design.head_start
        else:  # a frozen memory, which holds all the rows before the scored ones and none of those
            rows = rows.take(slice(part.first_scored))
            horizons = np.full(len(scored.times), rows.times.max())
        order = np.argsort(horizons, kind="stable")
        questions = Questions(scored.values[order], scored.times[order], horizons[order], horizons[order])
        known = rows.as_they_became_known().in_order()
        _, answers = next(walk_features(design, Memory.empty(design).tables, known, questions))
        return answers[np.argsort(order)]

    def _events(self, design: MemoryDesign, part: _Part, values: np.ndarray) -> Events:
        """Return a part's rows. `values` are those of all the `_selected_cells`."""
        rows = self._selected_cells.places.searchsorted(part.places)
        items = part.encoded.ids[:, [self.encoder.slot(name) for name in design.inputs.ids]]
        events = Events(part.times, values[rows], items, part.labels[:, None], part.weights)
        outcome_values = self._selected_cells.outcome_values(design.inputs, rows)
        return with_outcome_values(self.encoder, events, outcome_values)._replace(
            delays=self._delays[rows] if design.time and self._delays.any() else None,
            miss_weights=part.miss_weights if self.encoder.position else None,
            requests=part.encoded.requests,
        )

    @functools.cached_property
    def _selected_cells(self) -> SelectedCells:
        """The raw cells of all the parts' rows, in each column that a feature may read."""
        assert self.cells
        encoder = self.encoder
        columns = [name for name in encoder.features if name in self.codes[0] or name not in self.fields]
        columns += [*(sequence.name for sequence in encoder.derived.sequences), *self.cells.outcomes]
        columns += self.cells.unencoded_dates
        columns += [self.design.time] if self.design and self.design.time else []
        places = np.unique(np.concatenate([part.places for part in self.parts]))
        return self.cells.select(encoder, columns, places)

    @functools.cached_property
    def _delays(self) -> np.ndarray:
        """The delay of the label in each of the `_selected_cells`, as [rows, 1]."""
        return self._selected_cells.delays()[:, [self.label]]

    def _check_reads(self, feature: Feature) -> None:
        reads = feature.reads()
        categorical = (*self.schema.categories, *self.schema.lists)
        wrong = [(name, "numeric") for name in reads.numbers if name not in self.schema.numbers]
        wrong += [
            (name, "categorical") for name in (*reads.key, *reads.categories) if name not in categorical
        ]
        wrong += [(name, "categorical") for name in reads.ids if name not in self.schema.categories]
        if reads.label:
            raise UserError(f"features.families: {feature.family()} can only learn from the main label.")
        if wrong:
            name, kind = wrong[0]
            choices = ", ".join(self.schema.numbers if kind == "numeric" else categorical) or "none"
            raise UserError(
                f"features.families: {feature.describe()} of {feature.family()} reads {name!r} as a {kind} "
                f"column, which it is not. The {kind} columns are: {choices}."
            )

    @functools.cached_property
    def fields(self) -> dict[str, slice]:
        """The slots of each category and list, beginning with those that have the most values."""
        # A text's words stand for it only if it is no category.
        fields = [
            (field, span)
            for field, span in zip(self.encoder.categorical, self.encoder.spans, strict=True)
            if field.reading.kind != "words" or self.encoder.category(field.name) is None
        ]
        by_size = sorted(fields, key=lambda pair: -len(pair[0].values))
        return {field.name: span for field, span in by_size if field.reading.kind not in TIME_KINDS}

    @functools.cached_property
    def codes(self) -> list[dict[str, np.ndarray]]:
        """A hash of each row's value of each column, part by part. An empty cell is a value too."""
        numbers = [name for name, width in self.encoder.numbers.items() if width == 1]
        names = list(dict.fromkeys([*self.fields, *numbers]))
        named = (self.design.user, self.design.item) if self.design else ()
        names = [name for place, name in enumerate(names) if place < _MAX_COLUMNS or name in named]
        return [{name: self._hashes(part, name) for name in names} for part in self.parts]

    def _hashes(self, part: _Part, name: str) -> np.ndarray:
        if name in self.fields:
            cells = part.encoded.ids[:, self.fields[name]].T
        else:
            cells = coarse_bins(part.encoded.bins[:, [self.encoder.number(name)]].T.astype(np.int64))
        nonzero = cells.astype(np.uint64) + np.uint64(1)  # since a part of 0 would void the hash
        return combine_hashes(len(part.labels), nonzero)


def _held_out_part(train: Rows, held: Rows, first_held_place: int) -> _Part:
    return _Part(
        encoded=Encoded.join([train.take(), held.take()]),
        places=np.concatenate([_places(train), first_held_place + _places(held)]),
        times=np.concatenate([_moments(train), _moments(held)]),
        labels=np.concatenate([train.clicks, held.clicks]),
        weights=np.concatenate([_weights(train), _weights(held)]),
        offsets=np.concatenate([_offsets(train), _offsets(held)]),
        first_scored=len(train),
    )


def _places(rows: Rows) -> np.ndarray:
    return rows.in_split(np.arange(len(rows)))


def _slice_in_time(rows: Rows, part: slice) -> np.ndarray:
    """Return the ascending positions of a part of the rows in order of time, widened to whole requests."""
    if rows.requests is None:
        return np.sort(np.argsort(_moments(rows), kind="stable")[part])
    positions = np.lexsort((rows.units, _moments(rows)))[part]
    return np.flatnonzero(np.isin(rows.units, rows.units[positions]))


def _offsets(rows: Rows) -> np.ndarray:
    return np.zeros(len(rows), np.float32) if rows.offsets is None else rows.offsets[:, 0]


def _weights(rows: Rows) -> np.ndarray:
    """Return the weights under which states count the rows. An aggregated row counts as its impressions."""
    is_unitless = rows.impressions is None and rows.weights is not None
    return np.asarray(rows.weights if is_unitless else rows.given_weights, np.float32)


def _moments(rows: Rows) -> np.ndarray:
    """Return each row's time in microseconds, or 0 if it has none."""
    times = np.zeros(len(rows)) if rows.times is None else np.nan_to_num(rows.times)
    return as_moments(times)
