"""A feature whose state lives in the memory. A user's own family derives from the class here."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND
from autoctr_cli.features.base import BaseFeature, dump_feature, load_feature
from autoctr_cli.features.layout import Column, NumberColumn
from autoctr_cli.features.memory.events import LATE_CLICK, Events, Inputs, Walk

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.encoder import Encoder
    from autoctr_cli.features.memory.design import MemoryDesign
    from autoctr_cli.features.sample import Sample

_PIECE_ROWS = 10_000  # rows that are turned into Python objects at a time, which bounds their memory
_STATE_BYTES_PER_COST = 1024  # a state of this size costs as much to keep and copy as one costs to look up
_DROPPED_BITS = 11  # of a category's 64-bit hash, so that a float64 state holds the rest exactly


class Row(dict[str, float]):
    """One row of a log, as `Feature.observe` and `Feature.transform` get it.

    `row[name]` is the cell of a column that the feature lists under `numbers` or `categories`. A number is as
    the log has it, and NaN if the cell is empty. A category is a whole number that stands for its value, and
    0 if the cell is empty: it can be compared with another, and kept in the state.
    """

    __slots__ = ("label", "time", "weight")

    def __init__(
        self, cells: Any = (), time: float = 0.0, label: int | None = None, weight: float = 1.0
    ) -> None:
        super().__init__(cells)
        self.time = time  # in seconds, which for dates is Unix time; 0 in a log without a time
        self.weight = weight  # how many rows this one stands for
        if label is not None:  # `transform` gets no label, and fails if it asks for one
            self.label = label  # 1 for a click and else 0

    def __missing__(self, name: str) -> float:
        raise KeyError(f"{name!r} is not among the numbers or categories that `reads` returns")


class Feature(BaseFeature):
    """Numbers that are computed from a row, and from a state of its key that earlier rows have built up.

    A family says how one labelled row changes a state, and what a row reads from it. The memory does the
    rest: it decides which earlier rows each row may see, stores the states, and feeds them in training,
    `predict`, a bundle, `observe` and `update`.

    >>> from dataclasses import dataclass
    >>> from autoctr_cli.plugins import Feature, Reads
    >>> @dataclass(frozen=True)
    ... class LastPrice(Feature):
    ...     user: str
    ...     outputs = ("change",)
    ...     state_size = 1
    ...
    ...     @classmethod
    ...     def propose(cls, schema):
    ...         return [cls(schema.user)] if schema.user and "price" in schema.numbers else []
    ...
    ...     def reads(self):
    ...         return Reads(key=self.user, numbers="price")
    ...
    ...     def observe(self, state, row):
    ...         state[0] = row["price"]
    ...
    ...     def transform(self, state, row):
    ...         return [row["price"] - state[0]]
    >>> [column.name for column in LastPrice("user").columns()]
    ['LastPrice(user): change']

    Those two methods run in Python, once for each row. A family that must be faster replaces `walk`, and with
    it `empty_states`, `freshness` and `columns`, as the built-in ones do.
    """

    outputs: ClassVar[Sequence[str]] = ("value",)  # a name for each number that `transform` returns
    state_size: ClassVar[int] = 0  # the floats in each state; with none, the feature reads the row alone
    most_values: ClassVar[int | None] = None  # of its key that keep a state, beside `features.max_values`
    # A family that reads nothing of a row's outcome may set this to False, and sees the row as soon as
    # `dataset.impression_refresh` allows.
    needs_outcomes: ClassVar[bool] = True

    def observe(self, state: np.ndarray, row: Row) -> None:
        """Add one labelled row to the state of its key, in place. A state begins as zeros."""

    def observe_late_click(self, state: np.ndarray, row: Row) -> None:
        """Add a click that came with a delay to a state, in place. `observe` has had its row as a non-click.

        The row has the label 1, and the time of its key's latest row. By default the state takes just those
        changes of `observe` that depend on the label, so it counts the click but not the row again.
        """
        after_click = state.copy()
        self.observe(after_click, row)
        after_non_click = state.copy()
        self.observe(after_non_click, Row(row, row.time, 0, row.weight))
        are_both_unknown = np.isnan(after_click) & np.isnan(after_non_click)
        depends_on_label = (after_click != after_non_click) & ~are_both_unknown
        state[depends_on_label] = after_click[depends_on_label]

    def transform(self, state: np.ndarray, row: Row) -> Sequence[float]:
        """Return a number for each of `outputs`, from a row and the state of its key. NaN is unknown."""
        raise NotImplementedError("it has no `transform` method")

    def columns(self) -> tuple[Column, ...]:
        group = self.describe()
        owner = next(iter(self.reads().columns), "")
        return tuple(NumberColumn(f"{group}: {name}", group, owner) for name in self.outputs)

    def sample_values(self, sample: "Sample") -> np.ndarray:
        return sample.from_memory(self)

    @property
    def serving_cost(self) -> float:
        states = self.empty_states()
        return 1 + math.prod(states.shape[1:]) * states.itemsize / _STATE_BYTES_PER_COST

    def suits(self, encoder: "Encoder", design: "MemoryDesign") -> bool:
        """Tell whether it can be computed for a data set that has its columns, wherever it was selected."""
        return all(reading.suits(encoder) for reading in self.reads().all_readings)

    def source_feature(self) -> "Feature | None":
        """Return a feature of another key, whose answers its `walk` is given as `Walk.sourced`."""
        return None

    @property
    def has_state(self) -> bool:
        """Whether earlier rows make any difference to its values."""
        return self.empty_states().shape[1] > 0

    def empty_states(self) -> np.ndarray:
        """Return an array of no states, which gives the memory their type and shape: [0, ...].

        Here a state has the time of its last row, and then the `state_size` floats of the family.
        """
        return np.empty((0, 1 + self.state_size if self.state_size else 0))

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return a number for each state. When a key has too many values, the lowest are forgotten."""
        return states[:, 0]

    def outcomes(self, rows: Events) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels and the weights, each [rows], with which `walk` is given these rows."""
        return rows.merged_outcomes(self.reads().label)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        """Add the walk's rows to `states` in place, and answer each question when its horizon is reached.

        The result is float32 [questions, columns], or int32 [questions, slots] for columns of ids.
        """
        try:
            return self._walk_row_by_row(states, walk)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise UserError(f"The feature {self.describe()} of {self.family()} failed. {cause}") from error

    def _walk_row_by_row(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        answers = np.empty((len(walk.asked), len(self.outputs)), np.float32)
        events = self._labelled_rows(walk)
        event = next(events, None)

        def observe_until(horizon: float) -> None:
            nonlocal event
            while event and event[0] <= horizon:
                time, code, row = event
                if row.label == LATE_CLICK:
                    click = Row(row, states[code, 0] / SECOND, 1, row.weight)
                    self.observe_late_click(states[code, 1:], click)
                else:
                    states[code, 0] = max(states[code, 0], time)
                    self.observe(states[code, 1:], row)
                event = next(events, None)

        read_only = states[:, 1:].view()
        read_only.flags.writeable = False  # a question that changed a state would make scores depend on order
        times = walk.questions.times
        times = np.where(times == NO_MOMENT, walk.questions.moments, times)
        questions = self._rows(walk.inputs, walk.questions.values, times)
        for number, row in enumerate(questions):
            observe_until(walk.questions.horizons[number])
            numbers = np.ravel(self.transform(read_only[walk.asked[number]], row))
            if len(numbers) != len(self.outputs):
                raise ValueError(f"`outputs` names {len(self.outputs)} numbers, but it gave {len(numbers)}")
            answers[number] = numbers
        observe_until(np.inf)
        return answers

    def _labelled_rows(self, walk: Walk) -> Iterator[tuple[int, int, Row]]:
        """Yield the time, the state's position and the `Row` of each row that a state learns from.

        A delayed click keeps the label LATE_CLICK. Any other late click that is not merged into its row is
        left out, since that row is no longer at hand.
        """
        if not self.state_size:
            return
        is_left_out = (walk.labels[walk.positions] == LATE_CLICK) & ~walk.rows.take(walk.positions).is_delayed
        steps = np.flatnonzero((walk.weights[walk.positions] > 0) & ~is_left_out)
        if walk.rows.requests is not None:
            steps = steps[self._order_within_requests(walk, walk.positions[steps])]
        positions = walk.positions[steps]
        times = walk.rows.times[positions]
        rows = self._rows(walk.inputs, walk.rows.values[positions], times)
        for position, code, time, row in zip(positions, walk.codes[steps], times, rows, strict=True):
            row.label = int(walk.labels[position])
            row.weight = float(walk.weights[position])
            yield time, code, row

    def _order_within_requests(self, walk: Walk, positions: np.ndarray) -> np.ndarray:
        """Return the order in time of the rows at these positions, with ties broken by their cells.

        A state may depend on the order of its rows. A file may list a request's clicks first, or follow the
        slots, and neither would hold for the rows that are observed later.
        """
        rows = walk.rows.take(positions)
        reads = self.reads()
        numbers = walk.inputs.numbers_of(rows.values, reads.numbers)
        categories = rows.values[:, walk.inputs.positions(reads.categories)]
        cells = (walk.weights[positions], walk.labels[positions], *numbers.T, *categories.T)
        return np.lexsort((*cells, rows.filled("requests"), ~rows.is_delayed, rows.times))

    def _rows(self, inputs: Inputs, values: np.ndarray, times: np.ndarray) -> Iterator[Row]:
        reads = self.reads()
        names = (*reads.numbers, *reads.categories)
        numbers = inputs.numbers_of(values, reads.numbers)
        categories = values[:, inputs.positions(reads.categories)] >> np.uint64(_DROPPED_BITS)
        cells = np.column_stack([numbers, categories, times / SECOND])
        for start in range(0, len(cells), _PIECE_ROWS):
            for *row_cells, seconds in cells[start : start + _PIECE_ROWS].tolist():
                yield Row(zip(names, row_cells, strict=True), seconds)


def _load_memory_feature(content: object) -> Feature:
    feature = load_feature(content)
    if not isinstance(feature, Feature):
        raise ValueError(f"the memory cannot hold a feature of the family {feature.family()}")
    return feature


# A field of this type is written as its family and its options, and is read back as that family's class.
StoredFeature = Annotated[Feature, PlainValidator(_load_memory_feature), PlainSerializer(dump_feature)]
