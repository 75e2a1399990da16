"""Choose what a memory counts: the keys whose earlier rows explain most of the training labels."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autoctr_cli.data.io.layout import words
from autoctr_cli.data.schema.fields import MISSING, TIME_KINDS
from autoctr_cli.data.schema.keys import NO_KEY, combined
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.memory.design import Key, MemoryDesign
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.replay import FOLDS, frozen_horizons

_MAX_KEYS, _MAX_COLUMNS, _PAIRED = 8, 24, 5
_SAMPLE_ROWS = 100_000
_EVIDENCE = 8.0  # the chi-square that a key must reach for each of its rates; chance gives 1
_NAMES = {
    "user": r"\b(user|customer|visitor|member|account|client|device|cookie|session|uid)",
    "item": r"\b(item|product|ad|video|movie|sku|creative|article|song|track|app|offer|content)(id)?\b",
}


class KeyChooser:
    """Works on the latest training rows, by their ids. `times` are those of all the training rows."""

    def __init__(self, encoder: Encoder, train: Rows, times: np.ndarray, user: str | None, item: str | None):
        self._user, self._item = user, item
        start = (
            np.partition(times, -_SAMPLE_ROWS)[-_SAMPLE_ROWS] if len(times) > _SAMPLE_ROWS else times.min()
        )
        at = np.flatnonzero(times >= start)
        row_numbers = np.unique(train.log_rows[at], return_inverse=True)[1]
        at = at[row_numbers % max(len(at) // _SAMPLE_ROWS, 1) == 0]
        # The parts of aggregated rows count as the memory counts them, but are only so much evidence.
        aggregated = train.impressions is not None
        self._weights = (
            train.given_weights[at].astype(np.float32) if aggregated else np.ones(len(at), np.float32)
        )
        self._evidence = float(train.evidence()[at].sum()) if aggregated else len(at)
        ids, self._times, self._labels = train.take(at).ids, times[at], train.clicks[at]
        self._folds, self._ids = row_folds(train, at), dict[str, np.ndarray]()
        for field, span in zip(encoder.categorical, encoder.spans, strict=True):
            if field.reading.kind not in TIME_KINDS:
                hashes = combined(len(at), ids[:, span].T.astype(np.uint64) + np.uint64(1))
                self._ids[field.name] = np.where(ids[:, span.start] == MISSING, np.uint64(NO_KEY), hashes)
        self._codes = {name: np.unique(each, return_inverse=True)[1] for name, each in self._ids.items()}

    def choose(self, design: MemoryDesign, periods: int) -> tuple[Key, ...]:
        """The user and the item, and then greedily what adds most to them and to the columns' fixed rates."""
        named = [name for name in (self._user, self._item) if name]
        fixed = {name: self._out_of_fold(each) for name, each in self._ids.items()}
        strength = {
            name: abs(float(np.cov(rates, self._labels, aweights=self._weights)[0, 1]))
            for name, rates in fixed.items()
        }
        # What only describes the user says little that the user's own rows do not.
        columns = [name for name in fixed if name in named or not self.describes(name, self._user)]
        columns = sorted(columns, key=lambda name: (name not in named, -strength[name]))[:_MAX_COLUMNS]
        singles: list[Key] = [*((name,) for name in columns), *[()] * (design.lag is not None)]
        rates = self._rates(design, singles, periods)
        chosen: list[Key] = [(name,) for name in named]
        strongest = [key[0] for key in self._greedy(fixed, rates, chosen) if key]
        leaders = [name for name in dict.fromkeys([*strongest, *columns]) if name in fixed][:_PAIRED]
        pairs = [
            *itertools.combinations(leaders, 2),
            *((n, c) for n in named[:1] if n in fixed for c in columns),
        ]
        distinct = {
            frozenset(p): p for p in reversed(pairs) if not (self.describes(*p) or self.describes(*p[::-1]))
        }
        return tuple(
            self._greedy(fixed, rates | self._rates(design, list(distinct.values()), periods), chosen)
        )

    def describes(self, column: str, other: str | None) -> bool:
        """Whether each value of `other` nearly always comes with one value of `column`."""
        if other not in self._codes or column not in self._codes:
            return False
        ours, theirs = self._codes[column], self._codes[other or ""]
        known = theirs != np.bincount(theirs).argmax()  # which may be the many values that are too rare
        last = np.zeros(theirs.max() + 1, ours.dtype)
        last[theirs] = ours
        return bool(np.mean((last[theirs] != ours) & (known | (theirs.max() < 2))) < 0.01)

    def _rates(self, design: MemoryDesign, keys: list[Key], periods: int) -> dict[Key, np.ndarray]:
        """[rows, rates] of each key, as the memory would give them."""
        rows = len(self._labels)
        if not design.time:
            return {
                key: self._out_of_fold(combined(rows, map(self._ids.__getitem__, key)))[:, None]
                for key in keys
            }
        design = replace(design, keys=tuple(keys), histories=None)
        values = np.array([self._ids[name] for name in design.hashed], np.uint64).reshape(-1, rows).T
        events = Events(
            self._times, values, np.empty((rows, 0), np.int32), self._labels[:, None], self._weights
        )
        memory = Memory.empty(design).with_pending(events)
        horizons = memory.horizons if design.lag else frozen_horizons(self._times, periods)
        found = memory.recall(events, horizons(self._times)).numbers.reshape(
            rows, len(keys), len(design.key_features)
        )
        rates = [name.startswith("rate") for name in design.key_features]
        return {key: found[:, number, rates] for number, key in enumerate(keys)}

    def _out_of_fold(self, hashes: np.ndarray) -> np.ndarray:
        codes = np.unique(hashes, return_inverse=True)[1]
        rate = float(np.average(self._labels, weights=self._weights))
        cells = codes * FOLDS + self._folds
        excess = self._weights * (self._labels - rate)
        sums, rows = (
            np.bincount(codes, x)[codes] - np.bincount(cells, x)[cells] for x in (excess, self._weights)
        )
        return (sums / (rows + 4 / max(min(rate, 1 - rate), 1e-6))).astype(np.float32)

    def _greedy(
        self, fixed: dict[str, np.ndarray], rates: dict[Key, np.ndarray], chosen: list[Key]
    ) -> list[Key]:
        """Forward selection in a linear model of the label, on its Gram matrix."""
        matrix = np.column_stack([*fixed.values(), *rates.values(), self._labels.astype(np.float32)])
        matrix -= np.average(matrix, axis=0, weights=self._weights)
        matrix *= np.sqrt(self._weights / self._weights.mean())[:, None]
        gram = (matrix.T @ matrix).astype(np.float64)
        gram += np.diag(1e-3 * gram.diagonal() + 1e-9)
        ends = np.cumsum([len(fixed), *(each.shape[1] for each in rates.values())])
        places = {key: np.arange(start, end) for key, start, end in zip(rates, ends, ends[1:], strict=False)}

        def explained(at: np.ndarray, targets: slice | list[int]) -> np.ndarray:
            return gram[targets][:, at] @ np.linalg.solve(gram[np.ix_(at, at)], gram[at][:, targets])

        chosen = list(chosen)
        gram -= explained(
            np.concatenate([np.arange(len(fixed)), *(places.pop(k, ends[:0]) for k in chosen)]), slice(None)
        )
        while places and len(chosen) < _MAX_KEYS:
            gains = {key: explained(at, [-1]).item() for key, at in places.items()}
            best = max(gains, key=gains.__getitem__)
            if gains[best] * self._evidence / gram[-1, -1] < _EVIDENCE * (len(places[best]) + 1):
                break
            chosen.append(best)
            gram -= explained(places.pop(best), slice(None))
        return chosen


def choose_keys(choosers: Sequence[KeyChooser], design: MemoryDesign, periods: int) -> tuple[Key, ...]:
    """With a chooser for each label, their keys in turns."""
    chosen = [chooser.choose(design.of_label(label), periods) for label, chooser in enumerate(choosers)]
    return in_turns(chosen, _MAX_KEYS)


def in_turns(lists: Sequence[Sequence[Key]], most: int) -> tuple[Key, ...]:
    """The first key of each list, then the second, and so on. The same columns count once."""
    found: dict[frozenset[str], Key] = {}
    for key in itertools.chain.from_iterable(itertools.zip_longest(*lists)):
        if key is not None:
            found.setdefault(frozenset(key), key)
    return tuple(found.values())[:most]


def row_folds(rows: Rows, positions: np.ndarray) -> np.ndarray:
    """By what each row holds, so that neither its label nor its place in the file decides."""
    encoded = rows.take(positions)
    parts = (
        column.astype(np.uint64) + np.uint64(1) for array in (encoded.ids, encoded.bins) for column in array.T
    )
    return (combined(len(positions), parts) % np.uint64(FOLDS)).astype(np.uint8)


def suggested_keys(encoder: Encoder, item: str | None) -> dict[str, str]:
    """Suggest a user, and an item unless one is given: by their names, or else by their numbers of values."""
    wanted = {key: pattern for key, pattern in _NAMES.items() if not (key == "item" and item)}
    fields = [v for v in encoder.categorical if v.reading.kind == "category" and len(v.values) > 20]
    names = [v.name for v in sorted(fields, key=lambda v: -len(v.values)) if v.name != item]
    found = {}
    for key, pattern in wanted.items():
        if name := next((name for name in names if re.search(pattern, words(name))), None):
            found[key] = names.pop(names.index(name))
    return {key: found.get(key) or names.pop(0) for key in wanted if key in found or names}
