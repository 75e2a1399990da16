"""The measures of agreement against scipy and scikit-learn, and the findings on planted losses."""

import numpy as np
import pytest
from scipy.stats import kendalltau, rankdata
from sklearn.metrics import ndcg_score

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.space.named import deepfm
from autoctr_cli.nn.training.data import Fidelity
from autoctr_cli.studies.agreement import ndcg, tau_b, windowed_tau_b
from autoctr_cli.studies.consistency import analyse
from autoctr_cli.studies.design import Level, StudyDesign


@pytest.fixture(params=range(3))
def tied(request):
    """Two related rankings, both with ties."""
    rng = np.random.default_rng(request.param)
    truth = rng.normal(size=30).round(1)
    return truth, (truth + rng.normal(size=30)).round(1)


def test_tau_b_is_scipys_also_on_a_resample(tied):
    counts = np.random.default_rng(0).multinomial(30, np.full(30, 1 / 30), 4)
    assert tau_b(*tied) == pytest.approx(kendalltau(*tied).statistic)
    expected = [kendalltau(*(np.repeat(losses, row) for losses in tied)).statistic for row in counts]
    assert tau_b(*tied, counts) == pytest.approx(expected)


def test_windows_slide_from_the_best_to_the_worst():
    truth, estimate = np.array([6, 5, 4, 3, 2, 1]), np.array([4, 5, 6, 3, 2, 1])
    assert windowed_tau_b(truth, estimate, 3) == pytest.approx([1, 1, 1 / 3, -1])


def test_ndcg_is_scikit_learns(tied):
    truth, estimate = tied
    gains = 2 ** (4 * (rankdata(-truth) - 1) / 29) - 1
    assert ndcg(*tied) == pytest.approx([ndcg_score([gains], [-estimate], k=k) for k in range(1, 31)])


def findings(seed_noise, *cheap_noises):
    """40 architectures: three runs on 1,000 rows, and one each on 100, 200, ... rows."""
    rng = np.random.default_rng(0)
    plan = [("full", 1000, seed_noise)] * 3
    plan += [("subsample", 100 * number, noise) for number, noise in enumerate(cheap_noises, 1)]
    levels = tuple(Level(strategy, rows, Fidelity(), Recipe()) for strategy, rows, _ in plan)
    outcomes = {
        (number, level): Outcome("ok", 0.5 + 1e-4 * (worth + noise * rng.normal()), seconds=rows / 100)
        for number, worth in enumerate(rng.normal(size=40))
        for level, (_, rows, noise) in enumerate(plan)
    }
    return analyse(StudyDesign((deepfm(1, 8),) * 40, levels), outcomes, seed=0)


def test_the_cheapest_fidelity_that_nears_the_ceiling_is_trusted():
    found = findings(0.3, 5, 0.3, 0.1)
    assert found.trusted.rows == 200
    assert all(each.low < each.tau < each.high for each in (found.ceiling, *found.fidelities))


def test_only_all_the_rows_are_trusted_when_nothing_cheaper_ranks():
    assert findings(0.3, 5, 5).trusted.strategy == "full"


def test_nothing_is_trusted_when_the_seeds_disagree():
    assert findings(100, 0.1).trusted is None
