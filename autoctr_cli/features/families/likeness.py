"""Likeness: how much a candidate has in common with the items that its user clicked before.

The user's earlier items come from the memory, or from a column of `dataset.sequences`. They are compared by
one column that describes an item. For a category, the mean cosine is the share of them that have the same.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from autoctr_cli.core.checked import Checked, Count, Natural
from autoctr_cli.core.compiled import compiled
from autoctr_cli.features.base import Reads
from autoctr_cli.features.feature import Feature
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import BEFORE_ALL, LATE_CLICK, Walk
from autoctr_cli.features.readings.base import Reading
from autoctr_cli.features.readings.content import Content
from autoctr_cli.features.readings.cosines import POOLED, pool_cosines
from autoctr_cli.features.readings.sequence_entries import SequenceEntries
from autoctr_cli.features.row_feature import RowFeature
from autoctr_cli.features.schema import Schema

if TYPE_CHECKING:
    from autoctr_cli.features.encoding.columns import Coded
    from autoctr_cli.features.encoding.encoder import Encoder

_LATEST_CLICKS = 20
_LATEST_SHOWN = 48
_SEQUENCE_COST = 3.0  # of comparing a hundred items, as `BaseFeature.serving_cost` counts


@dataclass(frozen=True)
class ClickLikeness(Checked, Feature):
    """The cosines of a candidate with the user's latest clicks: their mean, the greatest and the latest.

    With `shown`, a fourth number is the mean cosine with that many of the user's latest rows, clicked or not.
    It tells what the user chose from what they were merely offered.

    A state is int64 [length + shown, width + 1]: the clicks and then the rows, each with the latest first. An
    entry has an item's content and then its time, so an item that training never saw is compared like any
    other. An item whose cell is empty is not kept.

    >>> ClickLikeness("user", Content("genre")).describe()
    'likeness in genre to the latest clicks of user'
    """

    user: str
    content: Content
    length: Count = _LATEST_CLICKS
    shown: Natural = 0

    @property
    def outputs(self) -> Sequence[str]:  # type: ignore[override]
        """The names of its numbers."""
        return (*POOLED, "mean with all that were shown") if self.shown else POOLED

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose each column that describes the item, if a user's clicks have an order."""
        if not (schema.user and schema.time):
            return []
        shown = _LATEST_SHOWN if schema.has_requests else 0  # elsewhere, they have not been seen to help
        return [cls(schema.user, content, shown=shown) for content in schema.item_contents]

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return schema.unset("user", "item", "time") or ["a column that describes the item"]

    def reads(self) -> Reads:
        return Reads(key=self.user, readings=[self.content])

    def suits(self, encoder: "Encoder", design: MemoryDesign) -> bool:
        return bool(design.time) and super().suits(encoder, design)

    def describe(self) -> str:
        compared = "clicks and rows" if self.shown else "clicks"
        return f"likeness in {self.content.describe()} to the latest {compared} of {self.user}"

    def explain(self) -> str:
        content = self.content.describe()
        return f"How alike the item is to the last {self.length} that this {self.user} clicked, in {content}."

    def empty_states(self) -> np.ndarray:
        return np.empty((0, self.length + self.shown, self.content.width + 1), np.int64)

    def freshness(self, states: np.ndarray) -> np.ndarray:
        """Return the time of each user's latest entry."""
        return np.where(states[:, :, :-1].any(2), states[:, :, -1], BEFORE_ALL).max(1)

    def walk(self, states: np.ndarray, walk: Walk) -> np.ndarray:
        labels = walk.labels[walk.positions]
        cosines = self._walk_list(states[:, : self.length], walk, labels > 0)
        if not self.shown:
            return cosines
        is_impression = labels != LATE_CLICK
        with_shown = self._walk_list(states[:, self.length :], walk, is_impression)
        return np.column_stack([cosines, with_shown[:, POOLED.index("mean")]])

    def _walk_list(self, lists: np.ndarray, walk: Walk, is_listed: np.ndarray) -> np.ndarray:
        """Add the visited rows under a mask to one list of each state, and return the POOLED cosines."""
        contents = walk.rows.values[walk.positions, walk.inputs.spans[self.content]].view(np.int64)
        is_listed = is_listed & (walk.weights[walk.positions] > 0) & contents.any(1)
        rows = walk.positions[is_listed]
        candidates = self.content.entries(walk.inputs.words_of(walk.questions.values, self.content))
        answers = np.empty((len(walk.asked), len(POOLED)), np.float32)
        _walk(
            lists,
            lists.view(candidates.dtype)[:, :, : candidates.shape[1]],
            np.column_stack([contents[is_listed], walk.rows.filled("shown_at")[rows]]),
            walk.codes[is_listed],
            walk.rows.times[rows],
            candidates,
            walk.asked,
            walk.questions.horizons,
            answers,
        )
        return answers


@dataclass(frozen=True)
class SequenceLikeness(Checked, RowFeature):
    """The cosines of a candidate with the items that a row lists: their mean, the greatest and the latest.

    The listed items get their content from the side table of items, so they need not occur in the log.

    >>> SequenceLikeness("viewed", " ", "item", Content("genre"), table="items").describe()
    'likeness in genre to the items in viewed'
    """

    sequence: str
    separator: str
    item: str  # the column whose values the sequence lists
    content: Content
    table: str | None = None  # the side table that has the content, or None if the items are compared by id

    outputs = POOLED

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Propose for each sequence the side columns of its items, and whether it lists the candidate."""
        for sequence in schema.sequences:
            listing = (sequence.name, sequence.separator, sequence.of)
            for content in schema.contents:
                table = schema.side_tables.get((content.column, sequence.of))
                if table:
                    yield cls(*listing, content, table)
            yield cls(*listing, Content(sequence.of))

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        return ["dataset.sequences"]

    def readings(self) -> tuple[Reading, ...]:
        return self.content, self._entries

    def suits(self, encoder: "Encoder", design: MemoryDesign) -> bool:
        """Tell whether other data lists its items in the same way, and has their content in that table."""
        lists = [(sequence.name, sequence.separator, sequence.of) for sequence in encoder.derived.sequences]
        tables = [table.link.name for table in encoder.joins.tables if self.content.column in table.columns]
        has_content = self.table is None or self.table in tables
        return (
            (self.sequence, self.separator, self.item) in lists
            and has_content
            and super().suits(encoder, design)
        )

    def describe(self) -> str:
        return f"likeness in {self.content.describe()} to the items in {self.sequence}"

    def explain(self) -> str:
        if self.table is None:
            return f"Whether the row's {self.item} is among those in {self.sequence}, and how often."
        return f"How alike the item is to those listed in {self.sequence}, in {self.content.describe()}."

    @property
    def serving_cost(self) -> float:
        return _SEQUENCE_COST

    def compute(self, encoder: "Encoder", parts: Sequence["Coded"]) -> np.ndarray:
        (candidates, candidate_codes), (lists, list_codes) = parts
        items, listed = self._entries.contents(encoder, lists, self.content)
        answers = np.empty((len(list_codes), len(POOLED)), np.float32)
        codes = np.array([candidate_codes, list_codes], np.int64)
        _compare_with_lists(self.content.entries(candidates), items, listed, codes, answers)
        return answers

    @property
    def _entries(self) -> SequenceEntries:
        return SequenceEntries(self.sequence, self.separator, self.item, self.table)


@compiled
def _compare_with_lists(
    candidates: np.ndarray, items: np.ndarray, listed: np.ndarray, codes: np.ndarray, answers: np.ndarray
) -> None:
    """Write each row's pooled cosines. `codes` [2, rows] has the row's candidate and then its list."""
    for row in range(len(answers)):
        pool_cosines(candidates, codes[0, row], items, listed[codes[1, row]], answers[row])


@compiled
def _walk(
    states: np.ndarray,
    contents: np.ndarray,
    entries: np.ndarray,
    codes: np.ndarray,
    times: np.ndarray,
    candidates: np.ndarray,
    asked: np.ndarray,
    horizons: np.ndarray,
    answers: np.ndarray,
) -> None:
    """Add `entries` [rows, width + 1] to `states`, each at its time, and answer the questions on the way.

    `contents` is a view of the states' memory, as `Content.entries` [states, length, entries].
    """
    every_entry = np.arange(states.shape[1]).astype(np.int32)
    step = 0
    for question in range(len(asked) + 1):
        is_past_the_end = question == len(asked)
        while step < len(codes) and (is_past_the_end or times[step] <= horizons[question]):
            _insert(states[codes[step]], entries[step])
            step += 1
        if not is_past_the_end:
            pool_cosines(candidates, question, contents[asked[question]], every_entry, answers[question])


@compiled
def _insert(entries: np.ndarray, entry: np.ndarray) -> None:
    """Put an entry into its place. Those of one time are ordered by content, however they came."""
    for place in range(len(entries)):
        part = len(entry) - 1
        while part > 0 and entry[part] == entries[place, part]:
            part -= 1
        if entry[part] > entries[place, part] or not entries[place, :-1].any():
            for part in range(len(entry)):
                for later in range(len(entries) - 1, place, -1):
                    entries[later, part] = entries[later - 1, part]
                entries[place, part] = entry[part]
            return
