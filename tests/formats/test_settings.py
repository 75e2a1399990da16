"""Keys of version 0.1 that users may still type."""

import yaml


def test_the_last_rules_are_ignored(autoctr):
    dataset = yaml.safe_load(autoctr("search", "dataset=file", "dataset.rules=3", "--cfg").out)["dataset"]
    assert dataset == yaml.safe_load(autoctr("search", "dataset=file", "--cfg").out)["dataset"]


def test_earlier_rules_are_refused_with_the_cure(autoctr):
    message = autoctr.refusal("search", "dataset=file", "dataset.rules=1")
    assert "dataset.rules=1 is gone" in message
    assert "dataset.categorical" in message
