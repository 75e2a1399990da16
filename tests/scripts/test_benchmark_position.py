"""Through the commands, `dataset.position` recovers the relevance that a biased log hides."""

import benchmark_position
from benchmark_position import Simulation, compare_models


def test_relevance_is_recovered_from_an_old_ranker_that_favours_some_items(autoctr, quick, monkeypatch):
    monkeypatch.setattr(benchmark_position, "ITEMS", 40)
    monkeypatch.setattr(benchmark_position, "USERS", 20)
    monkeypatch.delitem(benchmark_position.TREATMENTS, benchmark_position.AS_FEATURE)
    keys = [*quick, "budget.trials=1", "searcher.members=[network]", "features=none", "baselines=none"]
    simulation = Simulation(steepness=1.2, favour=3, requests=1500)
    scores = compare_models(simulation, autoctr.folder, keys, autoctr)
    apart = scores.loc["dataset.position"]
    dropped = scores.loc["position dropped"]
    assert apart["correlation"] > dropped["correlation"] + 0.05
    assert apart["AUC in use"] > dropped["AUC in use"]
    assert apart["curve error"] < 0.2
    assert 0.8 < apart["mean probability / click rate"] < 1.2
