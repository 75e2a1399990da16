"""The choice of members and their weights, on logits whose truth is known."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from autoctr_cli.config.limits import Limits
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.metrics import logloss
from autoctr_cli.model.blend import Blender, Offer
from autoctr_cli.model.stacking import Target

ROWS = 8000
TRUTH = np.random.default_rng(0).normal(-1, 1.5, ROWS)
LABELS = (np.random.default_rng(1).random(ROWS) < expit(TRUTH)).astype(np.uint8)


def noisy(spread, seed):
    return TRUTH + np.random.default_rng([2, seed]).normal(0, spread, ROWS)


def blend(logits, size=8, limits=None, costs=None, others=(), incumbent=(), rows=slice(None)):
    costs = costs or [Cost(1, 1)] * len(logits)
    offers = {n: Offer({0: each[rows]}, costs[n], n not in others) for n, each in enumerate(logits)}
    return Blender([Target(LABELS[rows], np.ones(ROWS)[rows])], size, limits or Limits()).best(
        offers, incumbent
    )


def test_the_weights_are_those_of_a_logistic_regression():
    logits = [noisy(0.5, 0), noisy(1, 1), noisy(1.5, 2)]
    reference = LogisticRegression(C=1 / 40, tol=1e-8).fit(np.transpose(logits), LABELS).coef_[0]
    assert blend(logits).weights == pytest.approx(dict(enumerate(reference / reference.sum())), abs=0.005)


def test_an_ensemble_takes_the_networks_that_complement_each_other():
    logits = [noisy(8, 0), noisy(1, 1), noisy(1, 1), noisy(1, 2), noisy(1, 3)]
    assert sorted(blend(logits, 3).weights) in ([1, 3, 4], [2, 3, 4])


@pytest.mark.parametrize("size", [1, 3])
def test_networks_that_hurt_are_left_out(size):
    assert blend([noisy(5, 0), noisy(0.1, 1), -TRUTH], size).weights == {1: 1.0}


@pytest.mark.parametrize("limits", [Limits(macs=250), Limits(params=25)])
def test_the_limits_hold_for_the_sum_of_all_members(limits):
    logits, costs = [TRUTH, *(noisy(1, seed) for seed in range(4))], [Cost(300, 30), *[Cost(100, 10)] * 4]
    chosen = blend(logits, 5, limits, costs, others=[3, 4]).weights
    assert len(chosen) == 2
    assert 0 not in chosen


def test_there_is_always_a_network_and_with_a_size_of_one_nothing_else():
    logits = [noisy(0.1, 0), -TRUTH]
    assert blend(logits, others=[0]).weights == {0: 1.0, 1: 0.0}
    assert list(blend([noisy(0.1, 0), noisy(1, 1)], 1, others=[0]).weights) == [1]


@pytest.mark.parametrize("rows", [60, 400, ROWS])
def test_a_blend_is_never_behind_its_best_member(rows):
    logits = [noisy(spread, seed) for seed, spread in enumerate([0.05, 0.6, 0.7, 0.8])]
    found = blend(logits, incumbent=[1, 2, 3], rows=slice(rows))
    assert found.logloss <= min(logloss(LABELS[:rows], each[:rows]) for each in logits) + 1e-9


def test_on_few_rows_a_further_member_does_not_make_a_blend_of_timid_members_much_worse():
    """The ridge keeps the weights small, whereas such members need a scale far above 1."""
    logits = [-1 + 0.2 * (noisy(0.6, seed) + 1) for seed in range(12)]
    losses = []
    weights = {}
    for count in range(1, len(logits)):
        chosen = blend(logits[:count], incumbent=weights, rows=slice(300))
        losses.append(chosen.logloss)
        weights = chosen.weights
    assert np.diff(losses).max() < 0.005
    assert max(weights.values()) < 2 / len(weights)  # the ridge still spreads the weight


def test_a_bolder_but_worse_member_does_not_displace_a_timid_incumbent():
    logits = [-1 + 0.1 * (TRUTH + 1), -1 + 0.3 * (noisy(3, 0) + 1)]
    before = blend(logits[:1], rows=slice(400))
    assert blend(logits, incumbent=[0], rows=slice(400)).logloss <= before.logloss + 1e-9


def test_a_blend_is_scored_under_the_best_scale_for_its_weights():
    logits = [noisy(0.8, seed) for seed in range(4)]
    chosen = blend(logits, rows=slice(300))
    mean = sum(weight * logits[name][:300, None] for name, weight in chosen.weights.items())
    reference = LogisticRegression(C=1e9, tol=1e-8).fit(mean, LABELS[:300]).decision_function(mean)
    assert chosen.logloss == pytest.approx(logloss(LABELS[:300], reference), abs=1e-5)


def test_many_more_tries_of_nothing_better_do_not_make_new_rows_worse():
    held, new = slice(1500), slice(1500, None)
    logits, chosen, losses = [noisy(0.3, seed) for seed in range(100)], {}, []
    for count in range(1, len(logits)):
        names = [*chosen, count]
        found = blend([logits[name] for name in names], incumbent=range(len(chosen)), rows=held).weights
        chosen = {names[number]: weight for number, weight in found.items()}
        losses.append(
            logloss(LABELS[new], sum(weight * logits[name][new] for name, weight in chosen.items()))
        )
    assert losses[-1] < losses[0] - 0.003
    assert losses[-1] < losses[15] + 0.0005


def two_labels(members, size=8):
    """Each member has a spread of its noise for each label that it predicts, and its MACs."""
    offers = {
        name: Offer({n: noisy(x, 2 * seed + n) for n, x in spreads.items()}, Cost(macs), len(spreads) > 1)
        for seed, (name, (spreads, macs)) in enumerate(members.items())
    }
    blender = Blender([Target(LABELS, np.ones(ROWS))] * 2, size, Limits())
    return blender, offers, blender.best(offers)


def test_each_label_has_its_own_weights_and_all_share_the_places():
    members = {
        "a": ({0: 0.3, 1: 3}, 1),
        "b": ({0: 3, 1: 0.3}, 1),
        "c": ({0: 2, 1: 2}, 1),
        "trees": ({1: 0.3}, 1),
    }
    found = two_labels(members, size=2)[2]
    weights = dict(zip(found.weights, found.label_weights, strict=True))
    assert weights == {
        "a": pytest.approx([1, 0], abs=0.1),
        "b": pytest.approx([0, 0.5], abs=0.15),
        "trees": [0, pytest.approx(0.5, abs=0.15)],
    }
    assert found.logloss == pytest.approx(np.sqrt(np.prod([logloss(LABELS, x.logits) for x in found.stacks])))
    assert two_labels({"trees": members["trees"]})[2] is None


def test_a_little_logloss_buys_off_the_costliest_networks():
    blender, offers, best = two_labels({str(macs): ({0: 0.5, 1: 0.5}, macs) for macs in (1, 2, 100)})
    lighter = blender.cheapened(offers, best, 1.01 * best.logloss)
    assert (len(best.weights), sorted(lighter.weights)) == (3, ["1", "2"])
    assert blender.cheapened(offers, best, best.logloss) is best


def test_a_cheaper_network_that_is_nearly_as_good_takes_the_place_of_the_best():
    members = {"best": (0.3, 100), "near": (0.35, 10), "poor": (3, 1)}
    blender, offers, best = two_labels({n: ({0: x, 1: x}, macs) for n, (x, macs) in members.items()}, size=1)
    lighter = blender.cheapened(offers, best, 1.02 * best.logloss)
    assert ([*best.weights], [*lighter.weights]) == (["best"], ["near"])
