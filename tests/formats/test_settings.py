"""Keys of earlier releases, as users may still type them and as stored runs have them."""

import yaml

from autoctr_cli.formats.settings import upgrade_config


def test_the_last_rules_are_ignored(autoctr):
    dataset = yaml.safe_load(autoctr("search", "dataset=file", "dataset.rules=3", "--cfg").out)["dataset"]
    assert dataset == yaml.safe_load(autoctr("search", "dataset=file", "--cfg").out)["dataset"]


def test_earlier_rules_are_refused_with_the_cure(autoctr):
    message = autoctr.refusal("search", "dataset=file", "dataset.rules=1")
    assert "dataset.rules=1 is gone" in message
    assert "dataset.categorical" in message


def test_a_stored_default_search_still_has_no_tuning_phase_and_one_that_asked_for_it_keeps_it():
    released = {"searcher": {"kind": "joint", "moves": []}, "budget": {"tune": 0.3}}
    assert upgrade_config(released)["budget"]["tune"] is None
    for searcher in ({"kind": "joint", "searchers": []}, {"kind": "evo"}):
        assert upgrade_config(released | {"searcher": searcher})["budget"]["tune"] == 0.3
