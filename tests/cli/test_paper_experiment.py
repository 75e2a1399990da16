"""`experiment=paper` against the paper's Appendix C."""

import json

import yaml


def composed(autoctr, *arguments):
    return yaml.safe_load(autoctr(*arguments, "experiment=paper", "--cfg").out)


def test_the_search_has_the_settings_of_appendix_c(autoctr):
    config = composed(autoctr, "search")
    expected = {
        "budget": {"trials": 1500, "minutes": None, "initial": 100, "reseed": 0},
        "trainer": {"lr": 0.001, "batch_size": 4096, "width": 16, "embedding_l2": 0},
        "searcher": {"kind": "evo", "population": 100, "max_age": 200, "intensity": 10, "guider": "rank"},
        "fidelity": {"hash_size": 10_000, "warm": False},
        "blocks": {"slots": 7},
    }
    assert {group: {key: config[group][key] for key in keys} for group, keys in expected.items()} == expected
    assert config["precision"] == "fp32"


def test_the_command_line_overrides_the_experiment(autoctr):
    config = composed(autoctr, "search", "searcher=rl", "budget.trials=7")
    assert (config["searcher"]["kind"], config["budget"]["trials"]) == ("rl", 7)


def test_hydras_usual_plus_is_accepted(autoctr):
    assert yaml.safe_load(autoctr("search", "+experiment=paper", "--cfg").out) == composed(autoctr, "search")


def test_the_final_fit_inherits_a_single_network_and_the_recipe(autoctr, clicks, journal, tmp_path):
    small = ("budget.trials=3", "blocks.types.mlp.units=[32]", "trainer.max_epochs=2", "workers=1")
    autoctr("search", "experiment=paper", *clicks, *small, "out=run")
    autoctr("final-fit", "run=run", "out=model")
    trials = journal(tmp_path / "run")
    metrics = json.loads((tmp_path / "model/metrics.json").read_text())
    (network,) = json.loads((tmp_path / "model/model.json").read_text())["networks"]
    best = min(trials, key=lambda trial: trial["valid_logloss"])
    assert (len(trials), metrics["verdict"]) == (3, None)
    assert (network["architecture"], network["recipe"]) == (best["architecture"], best["recipe"])
