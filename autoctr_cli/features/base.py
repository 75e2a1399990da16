"""The contract of every feature family, and how a feature is named in a setting or a stored file.

A feature is a frozen value, such as "the click rates of (user, category)". Its class is its family. What it
has learnt from rows, its state, lives in one of two places:

- A `Feature` (feature.py) keeps its state in the memory, beside the exported graph, so it can be live.
- A `GraphFeature` (graph_feature.py) keeps a frozen state inside one member, and is exported with it.
"""

import dataclasses
import hashlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from autoctr_cli.core.checked import find_class, parse, plain
from autoctr_cli.features.layout import Column
from autoctr_cli.features.schema import Key, Schema

if TYPE_CHECKING:
    from autoctr_cli.features.readings.base import Reading
    from autoctr_cli.features.row_feature import RowFeature
    from autoctr_cli.features.sample import Sample

# Settings and stored files name a built-in class of features by its key here. Where a family has several, the
# part before the dot names them all. A class is imported when it is first named, so the runtime never imports
# those that need torch.
FAMILIES = {
    "rates": "autoctr_cli.features.families.rates:KeyRates",
    "history": "autoctr_cli.features.families.history:History",
    "counts": "autoctr_cli.features.families.counts:KeyCounts",
    "crosses": "autoctr_cli.features.families.crosses:Cross",
    "piecewise": "autoctr_cli.features.families.piecewise:PiecewiseLinear",
    "relative": "autoctr_cli.features.families.relative:RelativeNumbers",
    "exposure": "autoctr_cli.features.families.exposure:Exposure",
    "time.of_day": "autoctr_cli.features.families.time:TimeOfDay",
    "time.age": "autoctr_cli.features.families.time:DateAge",
    "words": "autoctr_cli.features.families.words:WordScores",
    "text.match": "autoctr_cli.features.families.text:TextMatch",
    "likeness.clicks": "autoctr_cli.features.families.likeness:ClickLikeness",
    "likeness.sequence": "autoctr_cli.features.families.likeness:SequenceLikeness",
    "likeness.co_clicks": "autoctr_cli.features.families.co_clicks:CoClicks",
    "likeness.numbers": "autoctr_cli.features.families.taste:NumberTaste",
    "text.components": "autoctr_cli.features.families.text_components:TextComponents",
    "aggregates.outcomes": "autoctr_cli.features.families.aggregates:OutcomeAggregate",
    "aggregates.numbers": "autoctr_cli.features.families.aggregates:NumberAggregate",
    "aggregates.lengths": "autoctr_cli.features.families.list_lengths:ListLengths",
}


@dataclass(frozen=True, init=False)
class Reads:
    """The columns that a feature reads, by the part that each plays. Each part is a name or a list of names.

    `key` has the columns that say whose state a row belongs to. With no key, all rows share one state.
    `numbers` and `categories` are further cells of the row. `ids` are categories that the feature wants as
    the encoder's ids, because it gives them back for an embedding. `label` is the position of the label that
    it learns from. A family proposes features of label 0, and only the built-in rates are made for others.

    Built-in families also have `readings`, which read a cell in some richer way. A `RowFeature` lists itself
    as `computed`.

    >>> Reads(key="user", numbers=["price"]).columns
    ('user', 'price')
    """

    key: Key
    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    ids: tuple[str, ...]
    label: int
    readings: tuple["Reading", ...]
    computed: tuple["RowFeature", ...]

    def __init__(
        self,
        key: str | Sequence[str] = (),
        numbers: str | Sequence[str] = (),
        categories: str | Sequence[str] = (),
        ids: str | Sequence[str] = (),
        label: int = 0,
        readings: Sequence["Reading"] = (),
        computed: Sequence["RowFeature"] = (),
    ) -> None:
        for part, names in {"key": key, "numbers": numbers, "categories": categories, "ids": ids}.items():
            object.__setattr__(self, part, (names,) if isinstance(names, str) else tuple(names))
        object.__setattr__(self, "label", label)
        object.__setattr__(self, "readings", tuple(readings))
        object.__setattr__(self, "computed", tuple(computed))

    @property
    def all_readings(self) -> tuple["Reading", ...]:
        """The `readings`, and those of the `computed` features."""
        return (*self.readings, *(reading for feature in self.computed for reading in feature.readings()))

    @property
    def columns(self) -> tuple[str, ...]:
        """Every column that is read, once."""
        read = (reading.column for reading in self.all_readings)
        return tuple(dict.fromkeys([*self.key, *self.numbers, *self.categories, *self.ids, *read]))


class BaseFeature(ABC):
    """What the encoder and the selector ask of any feature. A family is a frozen dataclass below this class.

    A feature is stored as its family and its fields, so the fields hold text, numbers or tuples of those.
    """

    @classmethod
    def family(cls) -> str:
        """Return the name by which `features.families` and stored files refer to this class."""
        path = f"{cls.__module__}:{cls.__qualname__}"
        return next((name for name, built_in in FAMILIES.items() if built_in == path), path)

    @classmethod
    def code_digest(cls) -> str:
        """Return a hash of the file that defines the family, so that a cache notices when it is edited."""
        return hashlib.sha256(Path(inspect.getfile(cls)).read_bytes()).hexdigest()

    @classmethod
    def propose(cls, schema: Schema) -> Iterable[Self]:
        """Return the features of this family that are worth testing on a data set, likeliest first."""
        return ()

    @classmethod
    def lacks(cls, schema: Schema) -> Sequence[str]:
        """Return what a data set would need for `propose` to return anything, such as `a column of text`.

        It is asked only if nothing was proposed. The report puts the answers after the words "it needs".
        """
        return ()

    def refinements(self, schema: Schema) -> Iterable[Self]:
        """Return further features to test once this one has been selected, such as those of a longer key."""
        return ()

    @abstractmethod
    def reads(self) -> Reads:
        """Return the log's columns that this feature is computed from."""

    @abstractmethod
    def columns(self) -> tuple[Column, ...]:
        """Return the columns that this feature adds to a row, in the order of its values."""

    def sample_values(self, sample: "Sample") -> np.ndarray:
        """Return the numbers by which the selector judges this feature: float32 [scored rows, numbers].

        No row's numbers may depend on its own label. A family that proposes nothing has no need of this.
        """
        raise NotImplementedError(f"{type(self).__name__} proposes features, so it needs `sample_values`.")

    def describe(self) -> str:
        """Return a few words for the terminal and the report, which tell this feature from all others."""
        fields = dataclasses.astuple(self)  # type: ignore[call-overload]
        return f"{type(self).__name__}({', '.join(map(str, fields))})"

    def explain(self) -> str:
        """Return one sentence on what the feature measures, for a reader who has never seen the docs."""
        return self.describe()

    @property
    def serving_cost(self) -> float:
        """What it costs to serve, in a unit that one key's rates take about 1 of."""
        return 1.0

    def identity(self) -> Hashable:
        """Return a value that is equal for features that tell a model the same, so that one is tested."""
        return self


def built_in_names(name: str) -> list[str]:
    """Return the keys of FAMILIES that a name in `features.families` stands for, if it is a built-in one.

    >>> built_in_names("likeness")
    ['likeness.clicks', 'likeness.sequence', 'likeness.co_clicks', 'likeness.numbers']
    """
    return [key for key in FAMILIES if name in (key, key.partition(".")[0])]


def whole_family(name: str) -> str:
    """Return the name that `features.families` has for a class and for any others of its family.

    >>> whole_family("likeness.clicks"), whole_family("my.features:Gap")
    ('likeness', 'my.features:Gap')
    """
    return name.partition(".")[0] if name in FAMILIES else name


def find_family(name: str, source: str) -> type[BaseFeature]:
    """Import the family with this built-in name or `module:Class`. An error names `source`."""
    return find_class(name, FAMILIES, BaseFeature, source)


def dump_feature(feature: BaseFeature) -> dict[str, Any]:
    """Return a feature as plain data for JSON."""
    return {"family": feature.family(), "options": plain(feature)}


def load_feature(content: Any) -> Any:
    """Return the feature that `dump_feature` gave as plain data. A feature is returned as it is."""
    if isinstance(content, BaseFeature):
        return content
    if not (isinstance(content, dict) and isinstance(content.get("family"), str)):
        raise ValueError('a feature is {"family": ..., "options": {...}}')
    source = f"The feature family {content['family']}"
    return parse(find_family(content["family"], source), content.get("options", {}), source)
