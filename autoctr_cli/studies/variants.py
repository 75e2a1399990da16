"""Tell compared runs apart: by their data, and by the settings in which they differ."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from autoctr_cli.config.dataset import PATH_KEYS
from autoctr_cli.core.checked import flat_items

# A key's scope is the searcher, space or trainer that it belongs to. It is compared within its scope only.
Variant = dict[tuple[str, str], str]
Config = Mapping[str, Any]

_NAME = ("", "")
_SEARCH_GROUPS = ("fidelity", "budget", "limits", "base")
_DELIVERY_KEYS = ("ensemble", "calibrate", "limits")
_NOT_DATA = ("name", "source", "groups", "rare_below", "negative_rate", "user", "item")
_LONGEST_VALUE = 40


def search_variant(config: Config) -> Variant:
    """The settings that change what a search finds, other than the data and the seed."""
    options = dict(config["searcher"])
    kind = str(options.pop("kind"))
    blocks = dict(config["blocks"])
    space = blocks.pop("name")
    groups = {"blocks": space} | {group: config[group] for group in _SEARCH_GROUPS}
    grouped = {"dataset": {"groups": ",".join(config["dataset"]["groups"] or ["null"])}}
    return (
        {_NAME: kind}
        | _scoped(kind, {"searcher": options})
        | _scoped("search", groups)
        | _scoped(f"blocks {space}", {"blocks": blocks} | (grouped if blocks["feature_groups"] else {}))
        | _trainer(config)
    )


def model_variant(config: Config, search: Config | None, searched_on: str | None) -> Variant:
    """`search` is the config of the model's search, and `searched_on` its data if that was another."""
    own = _trainer(config) | _scoped("model", {key: config[key] for key in _DELIVERY_KEYS})
    if "run" in config:  # the budget of `fit` is its search's
        own |= _scoped("final-fit", {"final-fit": {key: config[key] for key in ("budget", "base", "trial")}})
    if not search:
        return {_NAME: config["architecture"] or f"refit of {config['run']}"} | own
    variant = search_variant(search)
    variant[_NAME] += f" from {searched_on}" if searched_on else ""
    variant[_NAME] += ", searched with another trainer" if search["trainer"] != config["trainer"] else ""
    return {key: value for key, value in variant.items() if not key[0].startswith("trainer")} | own


def baseline_variant(name: str, budget: Config) -> Variant:
    return {_NAME: name} | _scoped("baselines", {"budget": budget} if budget else {})


def data_variant(spec: Config) -> Variant:
    """The settings that choose and encode the rows, cut to the length of a name."""
    kept = {k: _last_parts(v) if k in PATH_KEYS and v else v for k, v in spec.items() if k not in _NOT_DATA}
    values = _scoped("data", {"dataset": kept}).items()
    return {key: v if len(v) <= _LONGEST_VALUE else f"{v[:_LONGEST_VALUE]}…" for key, v in values}


def variant_names(variants: Sequence[Variant]) -> list[str]:
    """Each variant's name, with those of its settings that most of the others do not share."""
    distinct = {tuple(sorted(variant.items())): variant for variant in variants}.values()
    uses = Counter(setting for variant in distinct for setting in variant.items())
    scopes = Counter(scope for variant in distinct for scope in {scope for scope, _ in variant})

    def name_of(variant: Variant) -> str:
        unusual = [key for key, value in variant.items() if 2 * uses[key, value] <= scopes[key[0]]]
        settings = dict.fromkeys(f"{key[1]}={variant[key]}" for key in unusual if key != _NAME)
        return " ".join((variant[_NAME], *settings))

    return [name_of(variant) for variant in variants]


def data_name(spec: Config) -> str:
    return _last_parts(spec["path"]) if spec["name"] == "file" else spec["name"]


def data_names(datasets: Mapping[str, Config]) -> dict[str, str]:
    """A distinct name for each fingerprint, given the `dataset` config that had it."""
    return distinct_names({fingerprint: data_name(spec) for fingerprint, spec in datasets.items()})


def distinct_names(names: Mapping[str, str]) -> dict[str, str]:
    """The name of each fingerprint, with its start where two have the same."""
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key[:6]})" for key, name in names.items()}


def shared_name(specs: Sequence[Config]) -> str:
    """The name of data sets that share their test rows: their own if they have only one."""
    if len(names := sorted({data_name(spec) for spec in specs})) == 1:
        return names[0]
    tests = [_last_parts(spec["test_path"]) for spec in specs if spec["test_path"]]
    return min(tests or names)


def _last_parts(path: str) -> str:
    return "/".join(Path(path).parts[-2:])


def _trainer(config: Config) -> Variant:
    name = "auto" if "auto" in config["trainer"].values() else "paper"
    shared = {"precision": config["precision"], "dataset": {"rare_below": config["dataset"]["rare_below"]}}
    own = _scoped(f"trainer {name}", {"trainer": config["trainer"]})
    return _scoped("trainer", {"trainer": name} | shared) | own


def _scoped(scope: str, config: Config) -> Variant:
    return {
        (scope, key): value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        for key, value in flat_items(config)
    }
