"""Tell compared runs apart: by their data, and by the settings in which they differ."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from autoctr_cli.config.dataset import PATH_KEYS
from autoctr_cli.config.search import Budget
from autoctr_cli.config.searchers import JOINT
from autoctr_cli.core.checked import flat_items
from autoctr_cli.search.schedule import tuning_share

# A variant maps (scope, key) to the key's value as text. A key's scope is the searcher, space or trainer that
# it belongs to, and it is compared only among the runs that have that scope.
Variant = dict[tuple[str, str], str]
Config = Mapping[str, Any]

SHOWN_DIGITS = 6  # of a fingerprint, where nothing else tells two data sets apart
_NAME = ("", "")  # the entry of a variant that has its searcher, architecture or baseline
_SEARCH_GROUPS = ("fidelity", "budget", "limits", "base")
_DELIVERY_KEYS = ("ensemble", "calibrate", "limits")
_NOT_DATA = ("name", "source", "groups", "rare_below", "negative_rate", "user", "item")
_LONGEST_VALUE = 40  # characters


def search_variant(config: Config) -> Variant:
    """Return the settings that change what a search finds, other than the data and the seed."""
    options = dict(config["searcher"])
    kind = str(options.pop("kind"))
    blocks = dict(config["blocks"])
    space = blocks.pop("name")
    groups = {"blocks": space} | {group: config[group] for group in _SEARCH_GROUPS}
    if kind != JOINT:  # a run that states the usual share is the same variant as one that leaves it out
        groups["budget"] = config["budget"] | {"tune": tuning_share(Budget(**config["budget"]))}
    grouped = {"dataset": {"groups": ",".join(config["dataset"]["groups"] or ["null"])}}
    return (
        {_NAME: kind}
        | _scoped(kind, {"searcher": options})
        | _scoped("search", groups)
        | _scoped(f"blocks {space}", {"blocks": blocks} | (grouped if blocks["feature_groups"] else {}))
        | _trainer(config)
    )


def model_variant(config: Config, search: Config | None, searched_on: str | None) -> Variant:
    """Return the settings that change a model, with those of its `search` if it had one.

    `searched_on` is the name of that search's data, if the model was trained on other data.
    """
    of_model = _trainer(config) | _scoped("model", {key: config[key] for key in _DELIVERY_KEYS})
    if "run" in config:  # the budget of `fit` is its search's
        of_model |= _scoped(
            "final-fit", {"final-fit": {key: config[key] for key in ("budget", "base", "trial")}}
        )
    if not search:
        return {_NAME: config["architecture"] or f"refit of {config['run']}"} | of_model
    variant = search_variant(search)
    if searched_on:
        variant[_NAME] += f" from {searched_on}"
    if search["trainer"] != config["trainer"]:
        variant[_NAME] += ", searched with another trainer"
    return {key: value for key, value in variant.items() if not key[0].startswith("trainer")} | of_model


def baseline_variant(name: str, budget: Config) -> Variant:
    """Return a baseline's name, with the budget of the `baselines` run that trained it, if any."""
    return {_NAME: name} | _scoped("baselines", {"budget": budget} if budget else {})


def data_variant(spec: Config) -> Variant:
    """Return the settings that choose and encode the rows, cut to the length of a name."""
    settings = {key: value for key, value in spec.items() if key not in _NOT_DATA}
    settings |= {key: _last_parts(spec[key]) for key in PATH_KEYS if spec.get(key)}
    return {
        key: text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"
        for key, text in _scoped("data", {"dataset": settings}).items()
    }


def variant_names(variants: Sequence[Variant]) -> list[str]:
    """Return each variant's name, with those of its settings that most of the others do not share."""
    distinct = {tuple(sorted(variant.items())): variant for variant in variants}.values()
    uses = Counter(setting for variant in distinct for setting in variant.items())
    scopes = Counter(scope for variant in distinct for scope in {scope for scope, _ in variant})

    def name_of(variant: Variant) -> str:
        unusual = [key for key, value in variant.items() if 2 * uses[key, value] <= scopes[key[0]]]
        settings = dict.fromkeys(f"{key[1]}={variant[key]}" for key in unusual if key != _NAME)
        return " ".join((variant[_NAME], *settings))

    return [name_of(variant) for variant in variants]


def data_name(spec: Config) -> str:
    """Return a preset's name, or the end of a file's path."""
    return _last_parts(spec["path"]) if spec["name"] == "file" else spec["name"]


def data_names(datasets: Mapping[str, Config]) -> dict[str, str]:
    """Return a distinct name for each fingerprint, given the `dataset` config that had it."""
    return distinct_names({fingerprint: data_name(spec) for fingerprint, spec in datasets.items()})


def distinct_names(names: Mapping[str, str]) -> dict[str, str]:
    """Return the name of each fingerprint, followed by its first digits where two have the same."""
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key[:SHOWN_DIGITS]})" for key, name in names.items()}


def shared_name(specs: Sequence[Config]) -> str:
    """Return one name for data sets that share their test rows: their own if they have only one."""
    names = sorted({data_name(spec) for spec in specs})
    if len(names) == 1:
        return names[0]
    tests = [_last_parts(spec["test_path"]) for spec in specs if spec["test_path"]]
    return min(tests or names)


def _last_parts(path: str) -> str:
    return "/".join(Path(path).parts[-2:])


def _trainer(config: Config) -> Variant:
    name = "auto" if "auto" in config["trainer"].values() else "paper"
    shared = {"precision": config["precision"], "dataset": {"rare_below": config["dataset"]["rare_below"]}}
    settings = _scoped(f"trainer {name}", {"trainer": config["trainer"]})
    return _scoped("trainer", {"trainer": name} | shared) | settings


def _scoped(scope: str, config: Config) -> Variant:
    return {
        (scope, key): value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        for key, value in flat_items(config)
    }
