"""The features of one candidate, as the choices that an architecture stores and that the search mutates."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from autoctr_cli.core.checked import Checked, Natural, Positive
from autoctr_cli.features.base import BaseFeature
from autoctr_cli.features.encoding.columns import RARE_BELOW
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.families.counts import KeyCounts
from autoctr_cli.features.families.crosses import Cross
from autoctr_cli.features.families.exposure import exposures_in
from autoctr_cli.features.families.history import history_in
from autoctr_cli.features.families.piecewise import PiecewiseLinear
from autoctr_cli.features.families.rates import KeyRates, rates_in, rates_of
from autoctr_cli.features.families.relative import RelativeNumbers
from autoctr_cli.features.families.words import WordScores
from autoctr_cli.features.feature import Feature, StoredFeature
from autoctr_cli.features.graph_feature import GraphFeature
from autoctr_cli.features.layout import NumberColumn
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.schema import MAX_KEY_COLUMNS, Key

CountedKey = Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_KEY_COLUMNS)]

_MAX_KEYS = 14  # of the counts, and of the memory's rates
_MAX_CROSS_SIZE = 1 << 16
_USUAL_RELATIVE = 16  # numbers that get relative features in a search's first trials


@dataclass(frozen=True)
class FeatureSet(Checked):
    """Which features a member has. By default it has the encoded rows as they are.

    The choices do not depend on one data set: what names a column that the data lacks is left out. This class
    turns them into features, so whatever trains or runs a member knows no family. A family without a field
    of its own here, such as a user's, is listed in `added`.

    >>> FeatureSet(ramps=16).with_features([KeyCounts(keys=(("user", "item"),))]).parts()
    ['training clicks by user & item', 'piecewise-linear encoding in 16 bins']
    """

    counts: tuple[CountedKey, ...] = ()  # keys whose training rows and clicks the member keeps
    crosses: tuple[tuple[str, str], ...] = ()  # pairs with an embedding, beside `dataset.crosses`
    ramps: Literal[0, 8, 16, 32, 64] = 0  # pieces of a piecewise-linear encoding of each number
    keys: tuple[Key, ...] = ()  # whose rates it reads from the memory; none stands for all that it has
    half_lives: tuple[Positive, ...] = ()  # likewise, as shares of `MemoryDesign.time_scale`
    history: Natural | None = None  # the most entries to read of each history
    pooling: Literal["attention", "mean"] = "attention"  # of histories and sequences
    added: tuple[StoredFeature, ...] = ()  # further features that it reads from the memory
    relative: Annotated[int, Field(ge=0, le=64)] = 0  # numbers that get a rank and a share in their request

    def __bool__(self) -> bool:
        return self != FeatureSet()

    @classmethod
    def of_memory(cls, design: MemoryDesign | None) -> "FeatureSet":
        """Name all the rates of a memory with a time, so that a member keeps to them when more are added."""
        rates = rates_in(design)
        if not (design and design.time and rates):
            return cls()
        keys = tuple(dict.fromkeys(feature.key for feature in rates))
        return cls(keys=keys, half_lives=rates[0].half_life_shares)

    @classmethod
    def memory_of_all(cls, sets: Iterable["FeatureSet"]) -> "FeatureSet":
        """Return all that any of these sets reads from the memory."""
        sets = list(sets)
        return cls(
            keys=tuple(sorted({key for features in sets for key in features.keys})),
            half_lives=tuple(sorted({share for features in sets for share in features.half_lives})),
            added=tuple(dict.fromkeys(feature for features in sets for feature in features.added)),
        )

    def for_requests(self, encoder: Encoder) -> "FeatureSet":
        """Return this set with the usual relative features, if the data has requests and it has none."""
        if self.relative or not encoder.allows_looking_across:
            return self
        return replace(self, relative=_USUAL_RELATIVE)

    def with_features(self, selected: Iterable[BaseFeature]) -> "FeatureSet":
        """Return this set with some features that the selector found."""
        counts = list(self.counts)
        keys = list(self.keys)
        added = list(self.added)
        for feature in selected:
            if isinstance(feature, KeyCounts):
                counts += feature.keys
            elif isinstance(feature, KeyRates):
                keys.append(feature.key)
            else:
                assert isinstance(feature, Feature)
                added.append(feature)
        return replace(
            self,
            counts=tuple(dict.fromkeys(counts))[:_MAX_KEYS],
            keys=tuple(dict.fromkeys(keys))[:_MAX_KEYS],
            added=tuple(dict.fromkeys(added)),
        )

    def known_features(self, design: MemoryDesign | None) -> list[BaseFeature]:
        """Return the features that a member with this set has in effect, which the selector need not test."""
        remembered = self.memory_features(design)
        keys = [*self.counts, *(feature.key for feature in remembered if isinstance(feature, KeyRates))]
        return [*remembered, *(KeyCounts((key,)) for key in keys), *(KeyRates(key) for key in keys)]

    def memory_features(self, design: MemoryDesign | None) -> list[Feature]:
        """Return the features of a memory that a member reads, in the order of the member's columns."""
        if design is None:
            return []
        features: list[Feature] = list(self._rates(design))
        history = history_in(design)
        if history and self.history != 0:
            features.append(replace(history, length=min(self.history or history.length, history.length)))
        features += exposures_in(design)
        return features + [feature for feature in self.added if feature in design.added]

    def graph_features(self, encoder: Encoder) -> list[GraphFeature]:
        """Return the features that a member computes for itself, in the order of its columns."""
        features: list[GraphFeature] = [WordScores.of(encoder)]  # which is how every member reads a text
        if self.ramps:
            features.append(PiecewiseLinear.of(encoder, self.ramps))
        if self.counts:
            features.append(KeyCounts.of(encoder, self.counts))
        if self.relative and encoder.allows_looking_across:
            features.append(RelativeNumbers(self._stored_numbers(encoder), self.relative))
        return [feature for feature in features if feature.columns()]

    def cross_features(self, encoder: Encoder) -> list[Cross]:
        """Return a member's own crosses, each sized for every pair of the two columns' common values."""
        crosses = []
        for first, second in self.crosses:
            fields = [encoder.category(first), encoder.category(second)]
            sizes = [encoder.categorical[field].size(RARE_BELOW) for field in fields if field is not None]
            if len(sizes) == 2:
                crosses.append(Cross.sized(first, second, math.prod(sizes), _MAX_CROSS_SIZE))
        return crosses

    def within(self, design: MemoryDesign | None) -> "FeatureSet":
        """Return this set without the added features that a memory lacks, as that of other data may."""
        held = design.added if design else ()
        return replace(self, added=tuple(feature for feature in self.added if feature in held))

    def is_in(self, design: MemoryDesign | None) -> bool:
        """Tell whether a memory has all that this set names, so that `widened` would add nothing to it."""
        if not set(self.added) <= set(design.all_features if design else ()):
            return False
        held = FeatureSet.of_memory(design)
        if not held.keys:  # keys and half-lives are only ever added to a memory that has rates over time
            return True
        return set(self.keys) <= set(held.keys) and set(self.half_lives) <= set(held.half_lives)

    def widened(
        self,
        design: MemoryDesign,
        encoder: Encoder,
        outcomes: Collection[str] = (),
        dates: Collection[str] = (),
    ) -> MemoryDesign:
        """Return a design that also has what this set names, as far as the encoder's data allows.

        `outcomes` are the data's columns that only labelled rows have, and `dates` those that give no field.
        """
        columns = {*encoder.joined_columns, *design.inputs.columns, *dates}
        added = [feature for feature in self.added if _can_compute(feature, columns, outcomes)]
        added = [feature for feature in added if feature.suits(encoder, design)]
        added = [feature for feature in added if feature not in design.features]
        features = list(design.features)
        if held := FeatureSet.of_memory(design):
            rates = rates_in(design)
            keys = sorted({key for key in self.keys if set(key) <= columns} - set(held.keys))
            further = [share * design.time_scale for share in set(self.half_lives) - set(held.half_lives)]
            half_lives = tuple(sorted([*rates[0].half_lives, *further]))
            wider = [replace(feature, half_lives=half_lives) for feature in (*rates, *rates_of(keys, design))]
            features = [*wider, *(feature for feature in features if feature not in rates)]
        return design.holding(features, list(dict.fromkeys([*design.added, *added])))

    def parts(self) -> list[str]:
        """Return a few words for each choice."""
        parts = self.new_features() + [KeyRates(key).describe() for key in self.keys]
        if self.ramps:
            parts.append(f"piecewise-linear encoding in {self.ramps} bins")
        if self.relative:
            parts.append(f"the ranks and shares of {self.relative} numbers within the request")
        parts += [f"a half-life of 1/{1 / share:.0f} of the log's time scale" for share in self.half_lives]
        if self.history is not None:
            parts.append(f"a history of the last {self.history} items" if self.history else "no history")
        if self.pooling == "mean":
            parts.append("mean pooling of histories")
        return parts

    def new_features(self) -> list[str]:
        """Return a few words for each feature that only a member with this set has."""
        counts = [KeyCounts((key,)) for key in self.counts]
        crosses = [Cross(*pair, size=1) for pair in self.crosses]
        return [feature.describe() for feature in (*counts, *crosses, *self.added)]

    def describe(self) -> str:
        """Return the choices that differ from the default in brief, such as `counts=8,piecewise=16`."""
        given = {name: value for name, value in vars(self).items() if value != getattr(FeatureSet, name)}
        sizes = {name: len(value) if isinstance(value, tuple) else value for name, value in given.items()}
        return ",".join(f"{'piecewise' if name == 'ramps' else name}={size}" for name, size in sizes.items())

    def _stored_numbers(self, encoder: Encoder) -> tuple[NumberColumn, ...]:
        """Return the numbers that a member reads from the encoded rows: the log's, and then the memory's."""
        design = encoder.derived.memory
        remembered = design.holding(self.memory_features(design)).layout.numbers if design else ()
        return (*encoder.layout.numbers[: len(encoder.numeric)], *remembered)

    def _rates(self, design: MemoryDesign) -> list[KeyRates]:
        """Return the chosen keys' rates with the chosen half-lives. Where none is there, all are taken."""
        held = rates_in(design)
        chosen = [feature for key in self.keys for feature in held if feature.key == key] or held
        if not chosen:
            return []
        by_share = dict(zip(chosen[0].half_life_shares, chosen[0].half_lives, strict=True))
        half_lives = tuple(by_share[share] for share in self.half_lives if share in by_share)
        return [replace(feature, half_lives=half_lives or feature.half_lives) for feature in chosen]


def _can_compute(feature: Feature, columns: Collection[str], outcomes: Collection[str]) -> bool:
    """Tell whether data has what a feature reads. It may read one of the `outcomes` only as an outcome."""
    reads = feature.reads()
    as_outcomes = {reading.column for reading in reads.all_readings if reading.is_outcome}
    return all(name in (outcomes if name in as_outcomes else columns) for name in reads.columns)
