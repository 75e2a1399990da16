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
from autoctr_cli.data.schema.keys import SECOND, combine_hashes
from autoctr_cli.features.encoding.columns import coarse_bins
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.intake import with_outcome_values
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.log_cells import LogCells, SelectedCells
from autoctr_cli.features.memory.design import MemoryDesign, kernels
from autoctr_cli.features.memory.events import Events, Inputs, Questions
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.walking import answers_out_of_fold, walk_features
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.sample_part import SamplePart, slice_in_time
from autoctr_cli.features.schema import Key, Schema
from autoctr_cli.features.smoothing import prior_counts, smoothed_odds
from autoctr_cli.features.survey import survey
from autoctr_cli.features.visibility import period_horizons

# The most rows that are used, which bounds the time of a selection whatever the size of the log.
_TRAINING_ROWS = 100_000  # that are scored before there is a model
_HELD_OUT_ROWS = 50_000  # that are scored in each part
_LEARNT_ROWS = 300_000  # that a frozen state learns from
_RECENT_ROWS = 150_000  # that a live state learns from before the first scored row

_MAX_COLUMNS = 100  # those with the most values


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
    parts: Sequence[SamplePart]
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
        times = times[positions]
        part = SamplePart.of_training(train.select(positions), times)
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
        sampled: list[SamplePart] = []
        positions = []
        evidence = []
        offered = 0
        for train, held in parts[:1] if is_live else parts:
            if is_live:
                train = train.select(slice_in_time(train, slice(-_RECENT_ROWS, None)))
                scored = slice_in_time(held, slice(_HELD_OUT_ROWS))
            else:
                train = train.sample(_LEARNT_ROWS, stream(0, "feature selection"))
                numbers = np.arange(len(held)) if held.requests is None else held.units
                scored = np.flatnonzero(numbers % math.ceil(len(held) / _HELD_OUT_ROWS) == 0)
            first_held_place = 0 if sampled else len(train.all_labels)
            sampled.append(SamplePart.of_held_out(train, held.select(scored), first_held_place))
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
        reads_vector = any(self.encoder.numbers.get(name, 1) > 1 for name in feature.reads().columns)
        cells = self._cells_with_vectors if reads_vector else self._selected_cells
        values = cells.values(design.inputs)
        return np.concatenate([self._walked(design, part, values) for part in self.parts])

    def outcome_numbers(self, column: str) -> np.ndarray:
        """Return the number that each row of the first part has in a suspected leak, or NaN."""
        cells = self._selected_cells
        return cells.outcome_numbers(column)[cells.places.searchsorted(self.parts[0].places)]

    def _walked(self, design: MemoryDesign, part: SamplePart, values: np.ndarray) -> np.ndarray:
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

    def _events(self, design: MemoryDesign, part: SamplePart, values: np.ndarray) -> Events:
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
        """The raw cells of all the parts' rows, in each column that a feature may read but the vectors."""
        assert self.cells
        places = np.unique(np.concatenate([part.places for part in self.parts]))
        return self.cells.select(self.encoder, self._narrow_columns, places)

    @functools.cached_property
    def _cells_with_vectors(self) -> SelectedCells:
        """The same with the vectors, which are large, and so are read only once a feature asks for one."""
        assert self.cells
        vectors = [content.column for content in self.schema.contents if content.kind == "vector"]
        return self.cells.select(self.encoder, [*self._narrow_columns, *vectors], self._selected_cells.places)

    @functools.cached_property
    def _narrow_columns(self) -> list[str]:
        assert self.cells
        encoder = self.encoder
        columns = [*self.codes[0], *encoder.timestamps, *self.cells.unencoded_dates, *self.cells.outcomes]
        columns += [sequence.name for sequence in encoder.derived.sequences]
        columns += [self.design.time] if self.design and self.design.time else []
        return list(dict.fromkeys(columns))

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

    def _hashes(self, part: SamplePart, name: str) -> np.ndarray:
        if name in self.fields:
            cells = part.encoded.ids[:, self.fields[name]].T
        else:
            cells = coarse_bins(part.encoded.bins[:, [self.encoder.number(name)]].T.astype(np.int64))
        nonzero = cells.astype(np.uint64) + np.uint64(1)  # since a part of 0 would void the hash
        return combine_hashes(len(part.labels), nonzero)
