"""Find columns that give the label away, from training rows alone.

A cause shifts the odds by degrees, however well it ranks. An outcome settles them: it sorts the rows into
two kinds with little between. What a column's values say is learnt on half the rows, and tried on the rest.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, entr

from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.fields import UNKNOWN

_ROWS, _MAX_ROWS, _CLICKS = 100_000, 1_000_000, 1000  # of a sample
_MOSTLY_CLICKS = 0.75  # above this rate, the event that has outcomes is the lack of a click
_SEEMS_SURE, _SURE, _MIN_SURE_ROWS = 0.95, 0.98, 8  # click rates where learnt and where tried
_FEW_VALUES, _NEARLY_ALL = 8, 0.95
_MIN_MARKED = 0.01  # of the clicks, for the sure values of a column that varies among non-clicks too
_ENTROPY_SHARE, _VARIANCE_SHARE = 0.5, 0.7
_CHANCE = 1e-6
_RARE_BELOW, _BINS = 5, 32
_CURE = "If it is not known before the click, add it to dataset.drop."


def leak_sample(labels: np.ndarray) -> np.ndarray:
    """Positions of enough rows to hold `_CLICKS` of each class. Only beyond `_MAX_ROWS` is one thinned."""
    rng, classes = stream(0, "leaks"), [np.flatnonzero(labels == label) for label in (0, 1)]
    share = max(_ROWS / len(labels), _CLICKS / max(1, min(map(len, classes))))
    sizes = [min(round(share * len(each)), len(each), _MAX_ROWS) for each in classes]
    parts = [rng.choice(each, size, replace=False) for each, size in zip(classes, sizes, strict=True)]
    return np.sort(np.concatenate(parts))


def find_leaks(
    columns: Iterable[tuple[str, np.ndarray]], labels: np.ndarray, rate: float, target: str = "the label"
) -> dict[str, str]:
    """A warning by column, of numbers [rows] or ids [rows, slots]. `rate` is the whole log's click rate."""
    events, words = labels.astype(bool), ("clicks", "non-clicks")
    if rate > _MOSTLY_CLICKS:
        events, rate, words = ~events, 1 - rate, ("non-clicks", "clicks")
    cells = 2 * (stream(0, "leak halves").random(len(events)) < 0.5) + events
    if not np.bincount(cells, minlength=4).all():
        return {}
    weight = (1 / rate - 1) / (1 / events.mean() - 1)
    tallies = ((name, _tally(values, cells, rate, weight)) for name, values in columns)
    signs = ((name, _sure_values(each) or _near_copy(each) or _predicts(each)) for name, each in tallies)
    return {
        name: f"Column {name!r} may leak {target}: {sign.format(*words)}. {_CURE}"
        for name, sign in signs
        if sign
    }


@dataclass(frozen=True)
class _Tally:
    """A column's non-clicks and clicks as [levels, 2], in the half that teaches and the half that tests."""

    learnt: np.ndarray
    tried: np.ndarray
    rate: float
    weight: float  # the log's non-clicks that one of the sample stands for; it is in the counts
    ordered: bool  # level 0 is then "missing", and the others ascend
    few_values: bool  # in nearly all non-clicks, which is not so of an id
    one_value: bool  # in nearly all non-clicks, as "nothing happened" is in an outcome

    @property
    def rates(self) -> np.ndarray:
        return (self.learnt[:, 1] + self.rate) / (self.learnt.sum(1) + 1)

    def beyond_chance(self, marked: np.ndarray) -> bool:
        """Whether the tried rows of these levels have more clicks than luck would give them."""
        counts = np.rint(self.tried / (self.weight, 1)).astype(int)
        misses, hits = counts[marked].sum(0)
        return bool(hits and bdtr(misses, misses + hits, counts[:, 0].sum() / counts.sum()) < _CHANCE)


def _tally(values: np.ndarray, cells: np.ndarray, rate: float, weight: float) -> _Tally:
    """A row's cell is its label, plus 2 in the half that tests."""

    def count(levels: np.ndarray) -> np.ndarray:
        keys = 4 * levels.reshape(len(cells), -1).astype(np.intp) + cells[:, None]
        return np.bincount(keys.ravel(), minlength=4 * (int(levels.max()) + 1)).reshape(-1, 2, 2)

    ordered = values.ndim == 1
    if ordered:
        values = _bins(values, cells)
    elif values.max() > len(values):  # a vocabulary may be far larger than the sample
        values = np.unique(np.append(values, UNKNOWN), return_inverse=True)[1][:-1].reshape(values.shape)
    if not ordered and values.shape[1] > 1:  # a list counts as its most telling item
        learnt = count(values)[:, 0] * (weight, 1)
        telling = np.abs((learnt[:, 1] + _RARE_BELOW * rate) / (learnt.sum(1) + _RARE_BELOW) - rate)
        values = np.take_along_axis(values, telling[values].argmax(1)[:, None], 1)
    counts = count(values)
    misses = counts[:, 0, 0]
    single = misses if ordered else np.delete(misses, UNKNOWN)
    few, one = (np.sort(single)[-top:].sum() >= _NEARLY_ALL * misses.sum() for top in (_FEW_VALUES, 1))
    if not ordered:  # rare values are judged together: each order id is new, but all come with a click
        rare = counts[:, 0].sum(1) < _RARE_BELOW
        rare[UNKNOWN] = True
        counts = np.concatenate([counts[rare].sum(0, keepdims=True), counts[~rare]])
    return _Tally(counts[:, 0] * (weight, 1), counts[:, 1] * (weight, 1), rate, weight, ordered, few, one)


def _bins(numbers: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Cut at each class's quantiles, so that rare clicks have bins too. A common number has its own."""
    known, cuts = ~np.isnan(numbers), []
    for label in (0, 1):
        each = np.sort(numbers[known & (cells == label)])
        steps = np.clip(len(each) // (2 * _RARE_BELOW), 1, _BINS)
        at = each[np.linspace(0, len(each) - 1, steps + 1).astype(int)] if len(each) else each
        own = np.r_[at[:1], at[1:][at[1:] == at[:-1]]]
        cuts += [at[1:], np.minimum(np.nextafter(own, -np.inf), own - 1e-30)]  # training flushes denormals
    return np.where(known, 1 + np.searchsorted(np.unique(np.concatenate(cuts)), numbers), 0)


def _sure_values(tally: _Tally) -> str | None:
    """A like or a purchase, however rare. An id's pure values are a few of many, or the top of a slope."""
    possible = tally.learnt[:, 1] >= _SEEMS_SURE * tally.learnt.sum(1)
    if not tally.few_values:
        if not tally.ordered:
            return None
        ends = np.logical_and.accumulate
        possible[1:] = ends(possible[1:]) | ends(possible[:0:-1])[::-1]
    sure = possible & (tally.learnt[:, 1] > 0)
    hits, rows = tally.tried[sure, 1].sum(), tally.tried[sure].sum()
    if hits < max(_MIN_SURE_ROWS * tally.weight, _SURE * rows) or not tally.beyond_chance(sure):
        return None
    marked = hits / tally.tried[:, 1].sum()
    if marked < _MIN_MARKED and not tally.one_value:  # a small placement that is only reached by a click
        return None
    others = tally.tried[~sure][np.argsort(-tally.rates[~sure])]
    runners_up = others[: np.searchsorted(others.sum(1).cumsum(), rows) + 1]  # as many rows again
    if runners_up[:, 1].sum() > (1 + tally.rate) / 2 * runners_up.sum():
        return None
    return (
        f"some of its values come {'only' if hits == rows else 'almost only'} with {{0}}, "
        f"and mark {_percent(marked)} of them"
    )


def _near_copy(tally: _Tally) -> str | None:
    """One yes-or-no question removes half of the entropy: is it the usual value, or beyond a threshold?"""
    levels = np.arange(len(tally.learnt))
    questions = (levels != tally.learnt[:, 0].argmax())[None]
    if tally.ordered:
        above = levels > levels[:, None]
        questions = np.vstack([questions, above, ~above, above | (levels == 0), ~above & (levels > 0)])
    found = questions @ tally.learnt / tally.learnt.sum(0)
    best = (_entropy_share(questions, tally.learnt) * (found[:, 1] > found[:, 0])).argmax()
    marked = questions[best]
    if _entropy_share(marked, tally.tried) < _ENTROPY_SHARE or not tally.beyond_chance(marked):
        return None
    misses, hits = map(_percent, marked @ tally.tried / tally.tried.sum(0))
    seen = "is beyond a threshold" if best else "differs from its usual value"
    return f"it {seen} in {hits} of the {{0}} and in {misses} of the {{1}}"


def _predicts(tally: _Tally) -> str | None:
    """Any column, an id too. Variance, since at rare rates a strong id can remove half of the entropy."""
    rates, (misses, hits) = tally.rates, tally.tried.T
    error = misses @ rates**2 + hits @ (1 - rates) ** 2
    share = 1 - error * tally.tried.sum() / (misses.sum() * hits.sum())
    if share < _VARIANCE_SHARE or not tally.beyond_chance(rates > 0.5):
        return None
    return f"by itself it all but tells {{0}} from {{1}}, and explains {share:.0%} of the label's variance"


def _entropy_share(questions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    def entropy(classes: np.ndarray) -> np.ndarray:
        return entr(classes).sum(-1) - entr(classes.sum(-1))

    return 1 - (entropy(questions @ counts) + entropy(~questions @ counts)) / entropy(counts.sum(0))


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.1 else f"{share:.0%}"
