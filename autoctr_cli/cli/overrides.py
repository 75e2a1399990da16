"""Split command-line overrides into the ones Hydra parses and the ones that are the user's own text."""

import csv
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.errors import HydraException

from autoctr_cli.cli.dataset_file import SUFFIXES, read_dataset_file
from autoctr_cli.core.errors import UserError

# Hydra's grammar rejects or rewrites much that is ordinary in paths and column names: `=`, commas,
# brackets, accents, `${x}`, `2024_01`. These keys bypass it.
_TEXT = re.compile(
    r"out|cache|resume|run|architecture|base|baselines|model|input|output|group|host|executor\.address"
    r"|searcher\.portfolio|tracking|outcomes(\..+)?"
    r"|dataset\.((valid_|test_|profile_)?path|name|label|(list_)?separator|encoding|time|weight|user|item)"
    r"|dataset\.(impressions|(impression_)?refresh|positive|timezone)"
    r"|dataset\.(sequences|list_separators|positive|label_weights|follows|zone_names|candidates)\..+"
)
_TEXT_LISTS = re.compile(
    r"runs|keep|by|dataset\.(numeric|categorical|multi_valued|text|timestamps|drop|columns)"
)
GROUPS_KEY = "dataset.groups"
SEQUENCES_KEY = "dataset.sequences"
POSITIVE_KEY = "dataset.positive"
SEPARATORS_KEY = "dataset.list_separators"
LABEL_KEY = "dataset.label"
ZONE_NAMES_KEY = "dataset.zone_names"
CANDIDATES_KEY = "dataset.candidates"
OUTCOMES_KEY = "outcomes"
BY_LABEL = {"dataset.label_weights": "{like:2}", "dataset.follows": "{buy:click}"}
NESTED = {  # the keys whose values are read as YAML, each with an example
    GROUPS_KEY: "{user:[a,b],ad:[c]}",
    SEQUENCES_KEY: "{watched:video_id}",
    SEPARATORS_KEY: "{tags:'^'}",
    ZONE_NAMES_KEY: "{IST:Asia/Kolkata}",
    "dataset.joins": "[{path:users.csv,key:user_id}]",
    "dataset.events": "[{path:orders.csv,key:user_id,time:ordered_at}]",
    CANDIDATES_KEY: "{column:shown,clicked:clicked}",
    "dataset.outcomes": "[{path:clicks.csv,key:[request_id,item_id],time:click_time,window:30m}]",
    "dataset.crosses": "[[a,b],[a,c]]",
    "dataset.keys": "[a,[a,b]]",
    **BY_LABEL,
}
# The settings that are mappings whose keys the defaults do not have.
MAPPINGS = (
    GROUPS_KEY,
    SEQUENCES_KEY,
    SEPARATORS_KEY,
    ZONE_NAMES_KEY,
    POSITIVE_KEY,
    CANDIDATES_KEY,
    *BY_LABEL,
)
_RULES = "{rating:>=4,event:[click,buy]}"  # `dataset.positive` by label
_BARE_COMPARISON = r"(?<=: ) *([<>=!][^,}]*)"  # which YAML would take for its own syntax
_BARE_COLON = r"""([{,] *[^\s{}\[\],:'"]+):(?=\S)"""  # YAML wants a space after it, and a shell does not
_LABEL_COLON = _BARE_COLON.replace(r"[^\s", "[^")  # a label's name may have spaces

# One value of one key: an argument for Hydra, or a (key, value) pair that bypasses it.
_Choice = str | tuple[str, Any]


@dataclass(frozen=True)
class Overrides:
    """What the command line sets for one run: arguments for Hydra, and values that bypass it.

    >>> read_overrides(["seed=1", "dataset.path=a,b=c.csv"])
    [Overrides(hydra=['seed=1'], text={'dataset.path': 'a,b=c.csv'})]
    """

    hydra: list[str]
    text: dict[str, Any]

    @property
    def keys(self) -> list[str]:
        """Every key and group that the user set."""
        return [*(_key(override) for override in self.hydra), *self.text]


def read_overrides(
    arguments: Sequence[str], sweep: bool = False, groups: Mapping[str, list[str]] | None = None
) -> list[Overrides]:
    """Return one set of overrides, or with `sweep` one for each combination of the comma-separated values.

    `groups` has the options of each config group, among which a sweep's `glob(...)` chooses.
    """
    # Models that score an input are folders. Those of `baselines`, which has no input, are Hydra's words.
    folders = ("models",) if "input" in map(_key, arguments) else ()
    axes = [_choices(argument, sweep, folders, groups or {}) for argument in arguments]
    return [_combined(choices) for choices in itertools.product(*axes)]


def hydra_value(value: Any) -> str:
    """Return the spelling of a value that Hydra's override grammar reads back as that value."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{hydra_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(hydra_value, value))}]"
    if isinstance(value, str) and value.isidentifier() and value.lower() not in ("null", "true", "false"):
        return value
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")


def _combined(choices: Sequence[_Choice]) -> Overrides:
    """Return one run's overrides. The keys of `dataset=FILE.yaml` apply unless the command line sets them."""
    hydra = [choice for choice in choices if isinstance(choice, str)]
    text = dict(choice for choice in choices if not isinstance(choice, str))
    if "dataset" not in text:
        return Overrides(hydra, text)
    file_settings = read_dataset_file(text.pop("dataset"))
    hydra_keys = {_key(argument) for argument in hydra}
    from_file = {key: value for key, value in file_settings.items() if key not in hydra_keys}
    return Overrides(["dataset=file", *hydra], from_file | text)


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _choices(
    argument: str, sweep: bool, text_lists: Sequence[str], groups: Mapping[str, list[str]]
) -> Sequence[_Choice]:
    """Return the values that one argument asks for: a single one, unless it is part of a `sweep`.

    `text_lists` names further keys whose values are lists of the user's own text.
    """
    if "=" not in argument and not argument.startswith("~"):
        raise UserError(f"{argument!r} is not of the form key=value. Quote a value that has spaces.")
    key = _key(argument)
    value = argument.partition("=")[2]
    is_deletion = argument.startswith("~")
    if key == "experiment":  # many Hydra projects spell it `+experiment=`
        argument = argument.lstrip("+")
    if key == "dataset" and value.endswith(SUFFIXES):
        names = value.split(",") if sweep else [_unquoted(value)]
        paths = [Path(name).expanduser() for name in names]
        if all(path.is_file() for path in paths):
            return [(key, path) for path in paths]
    is_rule_by_label = key == POSITIVE_KEY and re.fullmatch(r"\{.+:.+\}", value)
    are_files_by_label = key == OUTCOMES_KEY and re.fullmatch(r"\{.+:.+\}", value)
    if (key in NESTED or is_rule_by_label or are_files_by_label) and not is_deletion:
        return [(key, nested) for nested in _yaml_values(key, value, sweep)]
    is_feature_group = key.startswith(f"{GROUPS_KEY}.") and not is_deletion
    if is_feature_group or key in text_lists or _is_list_of_names(key, value):
        lists = re.split(r"(?<=\]),(?=\[)", value) if sweep else [value]
        return [(key, _names(text)) for text in lists]
    if _TEXT.fullmatch(key):
        is_single = not sweep or "separator" in key or _unquoted(value) != value or Path(value).exists()
        texts = [value] if is_single else value.split(",")
        return [(key, _text_value(text)) for text in texts]
    return _hydra_choices(argument, sweep, groups)


def _yaml_values(key: str, value: str, sweep: bool) -> list[Any]:
    """Return the values of a key that is written as YAML. Only `dataset.groups` can be swept."""
    if key == GROUPS_KEY:
        texts = re.split(r"(?:(?<=\})|(?<=null)),(?=\{|null)", value) if sweep else [value]
        return [_nested(key, text) for text in texts]
    if key in BY_LABEL or key == POSITIVE_KEY:
        spaced = re.sub(_LABEL_COLON, r"\1: ", value)
        return [_nested(key, re.sub(_BARE_COMPARISON, r"'\1'", spaced)) or {}]
    nested = _nested(key, re.sub(_BARE_COLON, r"\1: ", value))
    empty: Any = {} if key in MAPPINGS else []
    return [nested if nested or key == CANDIDATES_KEY else empty]


def _text_value(text: str) -> str | None:
    """Return the user's text without its quotes. `null` and "" mean None, and a typed `\\t` means a tab."""
    if text in ("null", ""):
        return None
    return "\t" if text == "\\t" else _unquoted(text)


def _hydra_choices(argument: str, sweep: bool, groups: Mapping[str, list[str]]) -> list[str]:
    """Return an argument in Hydra's grammar as it is, or one argument for each value that it sweeps."""
    key = _key(argument)
    try:
        override = OverridesParser.create().parse_override(argument)
    except HydraException:
        raise UserError(f"{argument!r} cannot be read. Quote a value that has special characters.") from None
    if not override.is_sweep_override():
        return [argument]
    if not sweep or not override.is_discrete_sweep():
        cure = "Add -m to run each of them. A decimal takes a point."
        raise UserError(f"{argument!r} has several values. {cure}")
    pattern = override.value()
    if not isinstance(pattern, Glob):
        return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]
    if key not in groups:
        raise UserError(
            f"{argument!r}: glob chooses among a config group's options. List these, as in {key}=a,b."
        )
    options = pattern.filter(groups[key])
    if not options:
        raise UserError(f"{argument!r} matches none of {', '.join(groups[key])}.")
    return [f"{override.get_key_element()}={option}" for option in options]


def _is_list_of_names(key: str, value: str) -> bool:
    """Tell whether the value is a list of columns, paths or label values."""
    if _TEXT_LISTS.fullmatch(key):
        return True
    if key in (LABEL_KEY, OUTCOMES_KEY):
        return bool(re.fullmatch(r"\[.*\]", value))
    is_positive_rule = f"{key}.".startswith(f"{POSITIVE_KEY}.")
    return is_positive_rule and value.startswith("[")


def _names(value: str) -> list[str]:
    """Split a list such as `[a,b c,'d,e']` or `a,b c` into its names."""
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    quote = "'" if inner.lstrip().startswith("'") or ",'" in inner or ", '" in inner else '"'
    return [name.strip() for name in next(csv.reader([inner], quotechar=quote, skipinitialspace=True), [])]


def _nested(key: str, value: str) -> Any:
    """Parse a value as YAML, with every scalar as text. Return None if it is null or empty."""
    try:
        return None if value in ("null", "") else yaml.load(value, yaml.BaseLoader) or None
    except yaml.YAMLError:
        raise UserError(
            f"{key} cannot be read. Write it as {NESTED.get(key, _RULES)}, and quote odd names."
        ) from None


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
