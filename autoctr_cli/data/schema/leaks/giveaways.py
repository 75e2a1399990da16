"""Look for signs that one column gives the label away by itself.

A cause shifts the odds by degrees, however well it ranks the rows. An outcome settles them: it sorts the rows
into two kinds with little between.

A column is first reduced to levels, which are the bins of a number or the common ids of a category. A rule
over the levels is then chosen on a random half of the sample, and checked on the other half. Arrays of counts
have the shape [levels, 2], with the non-clicks first and the clicks second.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtr, entr

from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.data.schema.leaks.evidence import CHANCE, NEARLY_ALL, SURE, Column, Sign, Target, percent

# A level is sure if nearly all its rows are clicks.
_SEEMS_SURE = 0.95  # the click rate that it needs in the choosing half; the checking half must reach SURE
_MIN_SURE_ROWS = 8  # the clicks of the sure levels must weigh as much as this many sampled non-clicks
_FEW_VALUES = 8  # a column is no id if this many levels cover nearly all the non-clicks
_MIN_MARKED = 0.01  # the share of the clicks that sure levels need, if the column varies among non-clicks too

_ENTROPY_SHARE = 0.5  # a near copy of the label removes at least this share of its entropy
_SLOPE_ENTROPY_SHARE = 0.6  # or this share, if the click rate crosses its threshold by degrees
_NEAR_THRESHOLD = 0.1  # the rows on each side of a threshold that show a step, as a share of the smaller side
_VARIANCE_SHARE = 0.7  # a near-perfect prediction explains at least this share of the label's variance

_RARE_BELOW = 5  # a level with fewer rows in the choosing half says little by itself
_BINS = 32  # the most quantiles of a numeric column in each class
_TINY = 1e-30  # a step that is far above the denormal floats
_CHOOSING = 0  # the positions of the two halves in an array of counts
_CHECKING = 1
_STRATA = 4  # two halves times two classes


@dataclass(frozen=True, eq=False)
class _Tally:
    """One column's non-clicks and clicks by level, in each half of the sample."""

    target: Target
    levels: np.ndarray  # [rows]: each row's level
    choosing: np.ndarray  # [levels, 2]: weighted counts in the half on which a rule is chosen
    checking: np.ndarray  # [levels, 2]: weighted counts in the half on which it is checked
    checking_rows: np.ndarray  # [levels, 2]: that half without weights, for tests of significance
    ordered: bool  # whether the column is numeric; level 0 is then "missing", and the others ascend
    few_values: bool  # whether a few values cover nearly all non-clicks, which is not so of an id
    one_value: bool  # whether one value does, as "nothing happened" does in an outcome

    @property
    def rates(self) -> np.ndarray:
        """Each level's click rate in the choosing half, smoothed by one row at the overall rate."""
        return (self.choosing[:, 1] + self.target.click_rate) / (self.choosing.sum(1) + 1)

    def beyond_chance(self, chosen_levels: np.ndarray) -> bool:
        """Return whether the masked levels have more clicks in the checking half than chance gives."""
        misses, hits = self.checking_rows[chosen_levels].sum(0)
        miss_rate = self.checking_rows[:, 0].sum() / self.checking_rows.sum()
        return bool(hits and bdtr(misses, misses + hits, miss_rate) < CHANCE)


class Giveaways:
    """Tests single columns against one label, all with the same two halves of the sample."""

    def __init__(self, target: Target) -> None:
        self._target = target
        is_checking = stream(0, "leak halves").random(len(target.clicked)) < 0.5
        if target.requests is not None:  # or one request with many clicks would confirm itself
            is_checking = is_checking[target.requests]
        # A row's stratum is its label, plus 2 in the checking half.
        self._strata = np.where(is_checking, 2, 0) + target.clicked
        self._can_judge = np.bincount(self._strata, minlength=_STRATA).all() and not target.mostly_clicks

    def sign(self, column: Column) -> Sign | None:
        """Return the first sign that a column shows, or None.

        No column shows one if a half lacks a class, or if most rows are clicks.
        """
        if not self._can_judge:
            return None
        tally = self._tally(column)
        return _near_copy(tally) or _sure_values(tally) or _near_perfect_prediction(tally)

    def _tally(self, column: Column) -> _Tally:
        """Reduce a column to levels, and count the labels of each."""
        levels = self._number_levels(column.values) if column.is_numeric else self._id_levels(column.values)
        rows = self._count(levels)
        misses = rows[:, _CHOOSING, 0]
        # UNKNOWN stands for many values, so it does not count as one of the few.
        ranked = np.sort(misses if column.is_numeric else np.delete(misses, UNKNOWN))
        if not column.is_numeric:
            # Rare values are judged together: each order id is new, but all of them come with a click.
            is_common = rows[:, _CHOOSING].sum(1) >= _RARE_BELOW
            is_common[UNKNOWN] = False
            levels = np.where(is_common, is_common.cumsum(), 0)[levels]
            rows = self._count(levels)
        weighted = self._count(levels, self._target.click_units)
        return _Tally(
            target=self._target,
            levels=levels,
            choosing=weighted[:, _CHOOSING],
            checking=weighted[:, _CHECKING],
            checking_rows=rows[:, _CHECKING],
            ordered=column.is_numeric,
            few_values=ranked[-_FEW_VALUES:].sum() >= NEARLY_ALL * misses.sum(),
            one_value=ranked[-1:].sum() >= NEARLY_ALL * misses.sum(),
        )

    def _count(self, levels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Count levels of shape [rows] or [rows, slots] into [levels, halves, classes]."""
        keys = _STRATA * levels.reshape(len(self._strata), -1).astype(np.intp) + self._strata[:, None]
        slot_weights = None if weights is None else weights.repeat(keys.shape[1])
        return np.bincount(keys.ravel(), slot_weights, _STRATA * (int(levels.max()) + 1)).reshape(-1, 2, 2)

    def _id_levels(self, ids: np.ndarray) -> np.ndarray:
        """Reduce ids [rows, slots] to levels [rows], by each list's item with the most unusual rate."""
        if ids.max() > len(ids):  # a vocabulary may be far larger than the sample
            ids = np.unique(np.append(ids, UNKNOWN), return_inverse=True)[1][:-1].reshape(ids.shape)
        if ids.shape[1] == 1:
            return ids[:, 0]
        counts = self._count(ids, self._target.click_units)[:, _CHOOSING]
        rate = self._target.click_rate
        smoothed_rates = (counts[:, 1] + _RARE_BELOW * rate) / (counts.sum(1) + _RARE_BELOW)
        chosen_slots = np.abs(smoothed_rates - rate)[ids].argmax(1)
        return np.take_along_axis(ids, chosen_slots[:, None], 1)[:, 0]

    def _number_levels(self, numbers: np.ndarray) -> np.ndarray:
        """Bin numbers [rows] into levels [rows], with level 0 for a missing one.

        The cuts are the quantiles of each class in the choosing half, so that rare clicks have bins too. A
        common number, such as 0, gets a bin of its own.
        """
        known = ~np.isnan(numbers)
        cuts = []
        for label in (0, 1):
            quantiles = np.sort(numbers[known & (self._strata == label)])
            if len(quantiles):
                steps = np.clip(len(quantiles) // (2 * _RARE_BELOW), 1, _BINS)
                quantiles = quantiles[np.linspace(0, len(quantiles) - 1, steps + 1).astype(int)]
            common = np.r_[quantiles[:1], quantiles[1:][quantiles[1:] == quantiles[:-1]]]
            # A process that has trained flushes denormals, so the number just below 0 would be 0.
            just_below = np.minimum(np.nextafter(common, -np.inf), common - _TINY)
            cuts += [quantiles[1:], just_below]
        return np.where(known, 1 + np.searchsorted(np.unique(np.concatenate(cuts)), numbers), 0)


def _sure_values(tally: _Tally) -> Sign | None:
    """Return a sign if some values come only with clicks, as a purchase does, however rare they are.

    An id's pure values are a few of many, and those of a steep cause are the top of a slope. Neither counts.
    """
    possible = tally.choosing[:, 1] >= _SEEMS_SURE * tally.choosing.sum(1)
    if not tally.few_values:
        if not tally.ordered:
            return None
        # Among many numbers, only an unbroken run at either end can be sure.
        from_the_bottom = np.logical_and.accumulate(possible[1:])
        from_the_top = np.logical_and.accumulate(possible[:0:-1])[::-1]
        possible[1:] = from_the_bottom | from_the_top
    sure = possible & (tally.choosing[:, 1] > 0)
    hits = tally.checking[sure, 1].sum()
    rows = tally.checking[sure].sum()
    if hits < max(_MIN_SURE_ROWS * tally.target.non_click_weight, SURE * rows):
        return None
    if not tally.beyond_chance(sure):
        return None
    share_of_clicks = hits / tally.checking[:, 1].sum()
    if share_of_clicks < _MIN_MARKED and not tally.one_value:
        return None  # a small placement that is only reached by a click
    others = tally.checking[~sure][np.argsort(-tally.rates[~sure])]
    if _rate_of_first(others, rows) > (1 + tally.target.click_rate) / 2:
        return None  # the next best rows are nearly as sure, so this is the top of a slope
    only = "almost only" if tally.checking_rows[sure, 0].any() else "only"
    return Sign(
        f"some of its values come {only} with {tally.target.click_word}, "
        f"and mark {percent(share_of_clicks)} of them",
        marked=sure[tally.levels],
    )


def _near_copy(tally: _Tally) -> Sign | None:
    """Return a sign if one yes-or-no question about the column removes half of the label's entropy.

    The questions are whether a cell differs from the usual value, and whether a number is beyond a threshold.
    """
    questions = _questions(tally)
    yes_shares = questions @ tally.choosing / tally.choosing.sum(0)  # [questions, classes]
    marks_clicks = yes_shares[:, 1] > yes_shares[:, 0]
    best = (_entropy_share(questions, tally.choosing) * marks_clicks).argmax()
    question = questions[best]
    share = _entropy_share(question, tally.checking)
    if share < _ENTROPY_SHARE or not tally.beyond_chance(question):
        return None
    if tally.ordered and share < _SLOPE_ENTROPY_SHARE and not _is_step(tally, question):
        return None
    marked = question[tally.levels]
    # A fact about a user that no click lacks, such as `ever_clicked`, was most likely made from the labels.
    has_every_click = marked[tally.target.clicked].all()
    answer = "differs from its usual value" if best == 0 else "is beyond a threshold"
    return Sign(f"it {answer} {tally.target.describe_shares(marked)}", None if has_every_click else marked)


def _questions(tally: _Tally) -> np.ndarray:
    """Return bool [questions, levels], true where a level answers yes.

    The first question is whether a level differs from the commonest among non-clicks. A numeric column adds
    both sides of every threshold, each with and without the missing values.
    """
    levels = np.arange(len(tally.choosing))
    is_unusual = (levels != tally.choosing[:, 0].argmax())[None]
    if not tally.ordered:
        return is_unusual
    above = levels > levels[:, None]
    return np.vstack([is_unusual, above, ~above, above | (levels == 0), ~above & (levels > 0)])


def _is_step(tally: _Tally, question: np.ndarray) -> bool:
    """Return whether half of the gap between the two answers' click rates opens right at the threshold."""
    changes = np.flatnonzero(question[2:] != question[1:-1])
    if not len(changes):
        return True  # it asks whether the number is missing
    first_above = changes[-1] + 2
    counts = tally.choosing + tally.checking
    sides = [counts[first_above:], counts[first_above - 1 : 0 : -1]]  # each from the threshold outwards
    near = _NEAR_THRESHOLD * min(side.sum() for side in sides)
    if not near:
        return True
    step = np.ptp([_rate_of_first(side, near) for side in sides])
    gap = np.ptp([_rate_of_first(side, side.sum()) for side in sides])
    return bool(step >= gap / 2)


def _near_perfect_prediction(tally: _Tally) -> Sign | None:
    """Return a sign if the levels' click rates explain most of the label's variance.

    This judges any column, even an id. Entropy could not: where clicks are rare, a strong id can remove half
    of it.
    """
    rates = tally.rates
    misses, hits = tally.checking.T
    squared_error = misses @ rates**2 + hits @ (1 - rates) ** 2
    # Predicting the overall rate would have the squared error misses * hits / rows.
    share = 1 - squared_error * tally.checking.sum() / (misses.sum() * hits.sum())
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
    """Return the share of the label's entropy that each question removes.

    `questions` is bool [questions, levels] or [levels], and `counts` is [levels, 2].
    """

    def entropy(classes: np.ndarray) -> np.ndarray:
        """Return the entropy in nats of counts [..., 2], times their total."""
        return entr(classes).sum(-1) - entr(classes.sum(-1))

    return 1 - (entropy(questions @ counts) + entropy(~questions @ counts)) / entropy(counts.sum(0))
