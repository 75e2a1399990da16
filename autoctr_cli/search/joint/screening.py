"""Score many keys without training, by what their earlier rows explain of a blend's held-out residuals."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import chdtri, expit

from autoctr_cli.core.checked import Checked
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.fields import MISSING
from autoctr_cli.data.schema.keys import NO_KEY, SECOND, combined
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.families.counts import KeyHashes, count_features, key_columns
from autoctr_cli.features.feature_set import MAX_KEY_COLUMNS
from autoctr_cli.features.memory.design import Key, MemoryDesign
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.model.validation import Validation
from autoctr_cli.store.key_choice import in_turns

_TRAIN_ROWS, _HELD_ROWS, _RECENT_ROWS = 300_000, 50_000, 60_000
_MAX_COLUMNS, _PAIRED, _MOST_VALUES = 100, 16, 4
_MAX_FOUND, _MAX_TESTED, _MAX_DOUBTED = 8, 300, 5
_FALSE_FINDS = 0.01  # the chance of taking any key from noise
_INVERSE = -(chdtri(1, _FALSE_FINDS / _MAX_TESTED) ** 0.5)  # standard errors
_CELLS = 1 << 19

Features = Callable[[Key], np.ndarray]  # [held-out rows, features] of a key, from earlier rows alone


@dataclass(frozen=True)
class Find(Checked):
    """A key that explains more than chance would."""

    key: Key
    gain: float  # in logloss, were its features added to the logit after those of the finds before it


@dataclass(frozen=True)
class Screen(Checked):
    """What one screening found."""

    after: int  # trials
    tested: int  # keys
    found: tuple[Find, ...]  # each adds most to those before it
    doubted: tuple[str, ...]  # columns whose rates the blend follows too far, the most so first
    remembered: bool = False  # whether the keys are for a live memory, or else for counts in a member


def screen(
    validation: Validation,
    logits: np.ndarray,
    after: int,
    known: Collection[Key] = (),
    remembered: bool = False,
) -> Screen:
    """Test keys that are not `known`: as the live memory would give them, or as counts of the training rows.

    All columns are tested, then the pairs of the strongest, and then each find with one more column.
    """
    encoder, design = validation.data.store.encoder, validation.data.store.encoder.derived.memory
    sizes = {each.name: len(each.values) for each in encoder.categorical}
    live = design.of_label(encoder.alone or 0) if design and remembered else None
    columns = [name for name in key_columns(encoder) if not live or name in sizes]
    columns = sorted(columns, key=lambda name: -sizes.get(name, 0))[:_MAX_COLUMNS]
    if not columns:
        return Screen(after, 0, (), ())
    at, features = (
        _remembered(validation, encoder, columns, live) if live else _counted(validation, encoder, columns)
    )
    residuals = _Residuals(validation.clicks[at], validation.weights[at], logits[at])
    singles: dict[Key, np.ndarray] = {(name,): features((name,)) for name in columns}
    alone = {key[0]: _association(x[:, -1], validation.clicks[at]) for key, x in singles.items()}
    one_sided = {(name,) for name in columns if alone[name] > _INVERSE}
    paired = list(
        dict.fromkeys([*columns[:_MOST_VALUES], *sorted(columns, key=lambda name: -abs(alone[name]))])
    )
    paired, tested = sorted(paired[:_PAIRED]), {key: residuals.scaled(x) for key, x in singles.items()}
    leanings = {key[0]: residuals.leaning(x[:, -1]) for key, x in tested.items()}
    tested |= {pair: residuals.scaled(features(pair)) for pair in itertools.combinations(paired, 2)}
    found, taken = list[Find](), set(map(frozenset, known))
    while len(found) < _MAX_FOUND:
        scores = {
            key: residuals.explained(x, key in one_sided)
            for key, x in tested.items()
            if frozenset(key) not in taken
        }
        best = max(scores, key=scores.__getitem__, default=())
        if not best or scores[best] < chdtri(
            tested[best].shape[1], _FALSE_FINDS / max(len(tested), _MAX_TESTED)
        ):
            break
        found.append(Find(best, round(scores[best] / (2 * residuals.rows), 7)))
        taken.add(frozenset(best))
        residuals.remove(tested[best])
        longer = {
            tuple(sorted({*best, name})) for name in paired if len(best) < MAX_KEY_COLUMNS
        } - tested.keys()
        tested |= {
            key: residuals.scaled(features(key))
            for key in sorted(longer)[: max(_MAX_TESTED - len(tested), 0)]
        }
    doubted = [name for name in sorted(leanings, key=leanings.__getitem__) if leanings[name] < 0]
    return Screen(after, len(tested), tuple(found), tuple(doubted[:_MAX_DOUBTED]), remembered)


def merged(screens: Sequence[Screen]) -> Screen:
    """Of each label's: their finds in turns, and the columns that all of them doubt."""
    finds = {find.key: find for each in screens[::-1] for find in each.found}
    keys = in_turns([[find.key for find in each.found] for each in screens], _MAX_FOUND)
    doubted = tuple(name for name in screens[0].doubted if all(name in each.doubted for each in screens))
    tested = sum(each.tested for each in screens)
    return replace(screens[0], tested=tested, found=tuple(map(finds.__getitem__, keys)), doubted=doubted)


class _Residuals:
    """A blend's errors in units of their spread, less what some features explain of them by a Newton step."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray, logits: np.ndarray) -> None:
        predicted, self.rows = expit(logits), float(weights.sum())
        spread = np.sqrt(predicted * (1 - predicted) + 1e-4)
        self._scale = (np.sqrt(weights) * spread).astype(np.float32)[:, None]
        self._errors = (np.sqrt(weights) * (labels - predicted) / spread).astype(np.float32)
        self._basis = np.empty((len(labels), 0), np.float32)
        self.remove(self._scale * np.column_stack([np.ones(len(labels)), logits]).astype(np.float32))

    def scaled(self, features: np.ndarray) -> np.ndarray:
        return self._scale * (features - features.mean(0))

    def explained(self, x: np.ndarray, one_sided: bool) -> float:
        """A chi-square, under the larger of the expected and the observed spread, so no few rows decide.

        A blend that has overfitted a column asks for less of its rate, the last feature.
        `one_sided` leaves that part out.
        """
        x = x - self._basis @ (self._basis.T @ x) if x.any() else x
        weighted = x * self._errors[:, None]
        pull, ridge = (x.T @ self._errors).astype(np.float64), 1e-5 * self._scale[:, 0] @ self._scale[:, 0]
        grams = (each.T @ each + ridge * np.eye(x.shape[1]) for each in (x, weighted))
        excess = min(pull[-1], 0.0) if one_sided else 0.0
        return min(float(pull @ np.linalg.solve(gram, pull) - excess**2 / gram[-1, -1]) for gram in grams)

    def leaning(self, x: np.ndarray) -> float:
        """In standard errors, how much more of a feature the errors ask for."""
        return float(x @ self._errors / np.sqrt(x @ x + 1e-9))

    def remove(self, x: np.ndarray) -> None:
        vectors, sizes, _ = np.linalg.svd(x - self._basis @ (self._basis.T @ x), full_matrices=False)
        self._basis = np.hstack([self._basis, new := vectors[:, sizes > 1e-3 * sizes[0]]])
        self._errors = self._errors - new @ (new.T @ self._errors)


def _counted(validation: Validation, encoder: Encoder, columns: list[str]) -> tuple[np.ndarray, Features]:
    """Which held-out rows are used, and their counts among the rows that their part learnt from."""
    hashes, parts, used, start = KeyHashes(encoder, [(name,) for name in columns]), [], [], 0
    for train, held in validation.parts:
        train, at = train.sample(_TRAIN_ROWS, stream(0, "screening")), _some(len(held))
        codes = hashes(train.take()).numpy(), hashes(held.take(at)).numpy()
        weights = np.ones(len(train)) if train.weights is None else train.weights.astype(np.float64)
        parts.append(
            (dict(zip(columns, np.vstack(codes).T.copy(), strict=True)), weights, weights * train.clicks)
        )
        used.append(start + at)
        start += len(held)
    rate = validation.parts[0][0].click_rate
    prior = torch.tensor([1, rate]) / min(rate, 1 - rate)

    def features(key: Key) -> np.ndarray:
        sums = []
        for codes, *outcomes in parts:
            rows = len(outcomes[0])
            cells = _cells(codes, key, min(_CELLS, 1 << (8 * rows).bit_length()))
            sums.append([np.bincount(cells[:rows], x, cells.max() + 1)[cells[rows:]] for x in outcomes])
        return count_features(torch.from_numpy(np.hstack(sums).T.astype(np.float32)), prior).numpy()

    return np.concatenate(used), features


def _remembered(
    validation: Validation, encoder: Encoder, columns: list[str], design: MemoryDesign
) -> tuple[np.ndarray, Features]:
    """The first validation rows, and their rates in a memory of them and of the latest training rows."""
    train, valid = validation.data.store.rows("train"), validation.parts[0][1]
    earlier, at = (
        np.sort(np.argsort(_times(train))[-_RECENT_ROWS:]),
        np.sort(np.argsort(_times(valid))[:_HELD_ROWS]),
    )
    ids = np.vstack([train.take(earlier).ids, valid.take(at).ids])
    times, labels = (
        np.r_[read(train)[earlier], read(valid)[at]] for read in (_times, lambda rows: rows.labels)
    )
    order, values = np.argsort(times, kind="stable"), {}
    for name in columns:
        own = ids[:, encoder.slot(name)]
        values[name] = np.where(
            own == MISSING, np.uint64(NO_KEY), combined(len(own), [own.astype(np.uint64) + 1])
        )
    brief = replace(
        design, half_lives=design.half_lives[:1], latest_rows=design.latest_rows[:1], histories=None
    )

    def features(key: Key) -> np.ndarray:
        own = replace(brief, keys=(key,), means=(), scales=())
        keys, none = np.column_stack([values[name] for name in key]), np.empty((len(times), 0), np.int32)
        events = Events(times, keys, none, labels, np.ones(len(times), np.float32))
        memory = Memory.empty(own).with_pending(events.take(order))
        found = memory.recall(events.take(slice(len(earlier), None))).numbers
        return found[:, [name.startswith("rate") for name in own.key_features]]

    return at, features


def _times(rows: Rows) -> np.ndarray:
    times = np.arange(len(rows), dtype=float) if rows.times is None else rows.times
    return np.round(np.nan_to_num(times) * SECOND).astype(np.int64)


def _some(rows: int) -> np.ndarray:
    return np.arange(rows)[:: -(-rows // _HELD_ROWS)]


def _cells(codes: Mapping[str, np.ndarray], key: Key, size: int) -> np.ndarray:
    """The top bits of a multiplicative hash. Values that share a cell only blur a key's score."""
    found = np.zeros(len(codes[key[0]]), np.uint64)
    for name in key:
        found = (found ^ codes[name].view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return (found >> np.uint64(65 - size.bit_length())).view(np.int64)


def _association(x: np.ndarray, labels: np.ndarray) -> float:
    """Their correlation, in standard errors."""
    return float((x - x.mean()) @ labels / ((x.std() + 1e-6) * (labels.std() + 1e-6) * len(x) ** 0.5))
