"""Signs that one column gives the label away by itself.

A cause shifts the odds by degrees, however well it ranks. An outcome settles them: it sorts the rows into
two kinds with little between. What a column's values say is learnt on half the rows, and tried on the rest.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, entr

from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.data.schema.leaks.evidence import CHANCE, NEARLY_ALL, SURE, Column, Sign, Target, percent

_SEEMS_SURE = 0.95  # the click rate of a sure value in the half that teaches; the other must reach SURE
_MIN_SURE_ROWS = 8
_FEW_VALUES = 8
_MIN_MARKED = 0.01  # of the clicks, for the sure values of a column that varies among non-clicks too
_ENTROPY_SHARE = 0.5
_SLOPE_ENTROPY_SHARE = 0.6  # for a threshold that the click rate crosses by degrees
_NEAR_THRESHOLD = 0.1  # the rows on each side of it that show a step, as a share of the smaller side
_VARIANCE_SHARE = 0.7
_RARE_BELOW = 5
_BINS = 32


@dataclass(frozen=True, eq=False)
class _Tally:
    """A column's non-clicks and clicks as [levels, 2], in the half that teaches and the half that tests."""

    target: Target
    levels: np.ndarray  # each row's level
    learnt: np.ndarray  # weighted
    tried: np.ndarray  # weighted
    tried_rows: np.ndarray  # not weighted
    ordered: bool  # level 0 is then "missing", and the others ascend
    few_values: bool  # whether a few values cover nearly all non-clicks, which is not so of an id
    one_value: bool  # whether one value does, as "nothing happened" does in an outcome

    @property
    def rates(self) -> np.ndarray:
        return (self.learnt[:, 1] + self.target.click_rate) / (self.learnt.sum(1) + 1)

    def beyond_chance(self, chosen_levels: np.ndarray) -> bool:
        """Return whether the tried rows of these levels have more clicks than luck would give them."""
        misses, hits = self.tried_rows[chosen_levels].sum(0)
        miss_rate = self.tried_rows[:, 0].sum() / self.tried_rows.sum()
        return bool(hits and bdtr(misses, misses + hits, miss_rate) < CHANCE)


class Giveaways:
    """Tests columns against one label."""

    def __init__(self, target: Target) -> None:
        self._target = target
        is_tried = stream(0, "leak halves").random(len(target.clicked)) < 0.5
        self._cells = 2 * is_tried + target.clicked  # a row's label, plus 2 in the half that tests
        self._can_judge = np.bincount(self._cells, minlength=4).all() and not target.mostly_clicks

    def sign(self, column: Column) -> Sign | None:
        if not self._can_judge:
            return None
        tally = self._tally(column)
        return _near_copy(tally) or _sure_values(tally) or _near_perfect_prediction(tally)

    def _tally(self, column: Column) -> _Tally:
        levels = self._bins(column.values) if column.is_numeric else self._ids(column.values)
        rows = self._count(levels)
        misses = rows[:, 0, 0]
        ranked = np.sort(misses if column.is_numeric else np.delete(misses, UNKNOWN))
        if not column.is_numeric:
            # Rare values are judged together: each order id is new, but all of them come with a click.
            is_common = rows[:, 0].sum(1) >= _RARE_BELOW
            is_common[UNKNOWN] = False
            levels = (is_common * is_common.cumsum())[levels]
            rows = self._count(levels)
        weighted = self._count(levels, self._target.click_units)
        return _Tally(
            target=self._target,
            levels=levels,
            learnt=weighted[:, 0],
            tried=weighted[:, 1],
            tried_rows=rows[:, 1],
            ordered=column.is_numeric,
            few_values=ranked[-_FEW_VALUES:].sum() >= NEARLY_ALL * misses.sum(),
            one_value=ranked[-1:].sum() >= NEARLY_ALL * misses.sum(),
        )

    def _count(self, levels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Count levels of shape [rows] or [rows, slots] into [levels, halves, classes]."""
        keys = 4 * levels.reshape(len(self._cells), -1).astype(np.intp) + self._cells[:, None]
        slot_weights = None if weights is None else weights.repeat(keys.shape[1])
        return np.bincount(keys.ravel(), slot_weights, 4 * (int(levels.max()) + 1)).reshape(-1, 2, 2)

    def _ids(self, ids: np.ndarray) -> np.ndarray:
        """Return one id for each row. A list counts as its most telling item."""
        if ids.max() > len(ids):  # a vocabulary may be far larger than the sample
            ids = np.unique(np.append(ids, UNKNOWN), return_inverse=True)[1][:-1].reshape(ids.shape)
        if ids.shape[1] == 1:
            return ids[:, 0]
        learnt = self._count(ids, self._target.click_units)[:, 0]
        rate = self._target.click_rate
        telling = np.abs((learnt[:, 1] + _RARE_BELOW * rate) / (learnt.sum(1) + _RARE_BELOW) - rate)
        return np.take_along_axis(ids, telling[ids].argmax(1)[:, None], 1)[:, 0]

    def _bins(self, numbers: np.ndarray) -> np.ndarray:
        """Cut at each class's quantiles, so that rare clicks have bins too. A common number has its own."""
        known = ~np.isnan(numbers)
        cuts = []
        for label in (0, 1):
            quantiles = np.sort(numbers[known & (self._cells == label)])
            if len(quantiles):
                steps = np.clip(len(quantiles) // (2 * _RARE_BELOW), 1, _BINS)
                quantiles = quantiles[np.linspace(0, len(quantiles) - 1, steps + 1).astype(int)]
            common = np.r_[quantiles[:1], quantiles[1:][quantiles[1:] == quantiles[:-1]]]
            # A process that has trained flushes denormals, so the number just below 0 would be 0.
            just_below = np.minimum(np.nextafter(common, -np.inf), common - 1e-30)
            cuts += [quantiles[1:], just_below]
        return np.where(known, 1 + np.searchsorted(np.unique(np.concatenate(cuts)), numbers), 0)


def _sure_values(tally: _Tally) -> Sign | None:
    """Find values that come only with clicks, as a purchase does, however rare they are.

    An id's pure values are a few of many, and a steep cause's are the top of a slope. Neither counts.
    """
    possible = tally.learnt[:, 1] >= _SEEMS_SURE * tally.learnt.sum(1)
    if not tally.few_values:
        if not tally.ordered:
            return None
        from_the_bottom = np.logical_and.accumulate(possible[1:])
        from_the_top = np.logical_and.accumulate(possible[:0:-1])[::-1]
        possible[1:] = from_the_bottom | from_the_top
    sure = possible & (tally.learnt[:, 1] > 0)
    hits = tally.tried[sure, 1].sum()
    rows = tally.tried[sure].sum()
    if hits < max(_MIN_SURE_ROWS * tally.target.non_click_weight, SURE * rows):
        return None
    if not tally.beyond_chance(sure):
        return None
    share_of_clicks = hits / tally.tried[:, 1].sum()
    if share_of_clicks < _MIN_MARKED and not tally.one_value:
        return None  # a small placement that is only reached by a click
    others = tally.tried[~sure][np.argsort(-tally.rates[~sure])]
    if _rate_of_first(others, rows) > (1 + tally.target.click_rate) / 2:
        return None  # as many rows again come close
    only = "almost only" if tally.tried_rows[sure, 0].any() else "only"
    return Sign(
        f"some of its values come {only} with {tally.target.click_word}, "
        f"and mark {percent(share_of_clicks)} of them",
        marked=sure[tally.levels],
    )


def _near_copy(tally: _Tally) -> Sign | None:
    """Find one question that removes half of the entropy: is it the usual value, or beyond a threshold?"""
    levels = np.arange(len(tally.learnt))
    questions = (levels != tally.learnt[:, 0].argmax())[None]
    if tally.ordered:
        above = levels > levels[:, None]
        questions = np.vstack([questions, above, ~above, above | (levels == 0), ~above & (levels > 0)])
    shares = questions @ tally.learnt / tally.learnt.sum(0)
    best = (_entropy_share(questions, tally.learnt) * (shares[:, 1] > shares[:, 0])).argmax()
    question = questions[best]
    share = _entropy_share(question, tally.tried)
    if share < _ENTROPY_SHARE or not tally.beyond_chance(question):
        return None
    if tally.ordered and share < _SLOPE_ENTROPY_SHARE and not _is_step(tally, question):
        return None
    marked = question[tally.levels]
    # A fact about a user that no click lacks, such as `ever_clicked`, was most likely made from the labels.
    has_every_click = marked[tally.target.clicked].all()
    answer = "is beyond a threshold" if best else "differs from its usual value"
    return Sign(f"it {answer} {tally.target.describe_shares(marked)}", None if has_every_click else marked)


def _is_step(tally: _Tally, question: np.ndarray) -> bool:
    """Return whether half of the gap between the two answers' click rates opens right at the threshold."""
    changes = np.flatnonzero(question[2:] != question[1:-1])
    if not len(changes):
        return True  # it asks whether the number is missing
    first_above = changes[-1] + 2
    counts = tally.learnt + tally.tried
    sides = [counts[first_above:], counts[first_above - 1 : 0 : -1]]  # each from the threshold outwards
    near = _NEAR_THRESHOLD * min(side.sum() for side in sides)
    if not near:
        return True
    step = np.ptp([_rate_of_first(side, near) for side in sides])
    gap = np.ptp([_rate_of_first(side, side.sum()) for side in sides])
    return bool(step >= gap / 2)


def _near_perfect_prediction(tally: _Tally) -> Sign | None:
    """Judge any column, an id too, by variance. At rare rates a strong id can remove half of the entropy."""
    rates = tally.rates
    misses, hits = tally.tried.T
    error = misses @ rates**2 + hits @ (1 - rates) ** 2
    share = 1 - error * tally.tried.sum() / (misses.sum() * hits.sum())
    if share < _VARIANCE_SHARE or not tally.beyond_chance(rates > 0.5):
        return None
    return Sign(
        f"by itself it all but tells {tally.target.click_word} from {tally.target.non_click_word}, "
        f"and explains {share:.0%} of the label's variance"
    )


def _rate_of_first(counts: np.ndarray, rows: float) -> float:
    """Return the click rate of the first `rows` rows of counts [levels, 2]. A level may count in part."""
    return float(np.interp(rows, np.r_[0, counts.sum(1).cumsum()], np.r_[0, counts[:, 1].cumsum()]) / rows)


def _entropy_share(questions: np.ndarray, counts: np.ndarray) -> np.ndarray:
    def entropy(classes: np.ndarray) -> np.ndarray:
        return entr(classes).sum(-1) - entr(classes.sum(-1))

    return 1 - (entropy(questions @ counts) + entropy(~questions @ counts)) / entropy(counts.sum(0))
