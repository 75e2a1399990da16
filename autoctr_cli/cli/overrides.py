"""Split command-line overrides into the ones Hydra parses and the ones that are the user's own text."""

import csv
import itertools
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
    r"|searcher\.portfolio|tracking"
    r"|dataset\.((valid_|test_|profile_)?path|name|label|(list_)?separator|encoding|time|weight|user|item)"
    r"|dataset\.(impressions|refresh|positive|timezone)"
    r"|dataset\.(sequences|list_separators|positive|label_weights|follows|zone_names)\..+"
)
_TEXT_LISTS = re.compile(r"runs|keep|by|dataset\.(numeric|categorical|multi_valued|timestamps|drop|columns)")
GROUPS_KEY, SEQUENCES_KEY, POSITIVE_KEY = "dataset.groups", "dataset.sequences", "dataset.positive"
SEPARATORS_KEY, LABEL_KEY = "dataset.list_separators", "dataset.label"
ZONE_NAMES_KEY = "dataset.zone_names"
BY_LABEL = {"dataset.label_weights": "{like:2}", "dataset.follows": "{buy:click}"}
NESTED = {  # the keys whose values are read as YAML, each with an example
    GROUPS_KEY: "{user:[a,b],ad:[c]}",
    SEQUENCES_KEY: "{watched:video_id}",
    SEPARATORS_KEY: "{tags:'^'}",
    ZONE_NAMES_KEY: "{IST:Asia/Kolkata}",
    "dataset.joins": "[{path:users.csv,key:user_id}]",
    "dataset.crosses": "[[a,b],[a,c]]",
    "dataset.keys": "[a,[a,b]]",
    **BY_LABEL,
}
# The settings that are mappings whose keys the user chooses.
MAPPINGS = (GROUPS_KEY, SEQUENCES_KEY, SEPARATORS_KEY, ZONE_NAMES_KEY, POSITIVE_KEY, *BY_LABEL)
_RULES = "{rating:>=4,event:[click,buy]}"  # `dataset.positive` by label
_BARE_COMPARISON = r"(?<=: ) *([<>=!][^,}]*)"  # which YAML would take for its own syntax
_BARE_COLON = r"""([{,] *[^\s{}\[\],:'"]+):(?=\S)"""  # YAML wants a space after it, and a shell does not
_LABEL_COLON = _BARE_COLON.replace(r"[^\s", "[^")  # a label's name may have spaces


@dataclass(frozen=True)
class Overrides:
    """What the command line sets for one run: arguments for Hydra, and values that bypass it."""

    hydra: list[str]
    text: dict[str, Any]

    @property
    def keys(self) -> list[str]:
        """Every key and group that the user set."""
        return [*(_key(override) for override in self.hydra), *self.text]


def read_overrides(
    arguments: Sequence[str], sweep: bool = False, groups: Mapping[str, list[str]] | None = None
) -> list[Overrides]:
    """One set of overrides, or with `sweep` one for each combination of the comma-separated values.

    `glob(...)` chooses among the options of `groups`.
    """
    # Models that score an input are folders. Those of `baselines`, which has no input, are Hydra's words.
    folders = ("models",) if "input" in map(_key, arguments) else ()
    axes = [_choices(argument, sweep, folders, groups or {}) for argument in arguments]
    return [_combined(choices) for choices in itertools.product(*axes)]


def _combined(choices: Sequence[str | tuple[str, Any]]) -> Overrides:
    """The keys of `dataset=FILE.yaml` hold wherever the command line is silent."""
    hydra = [each for each in choices if isinstance(each, str)]
    text = dict(each for each in choices if not isinstance(each, str))
    if "dataset" not in text:
        return Overrides(hydra, text)
    keys, given = read_dataset_file(text.pop("dataset")), {*map(_key, hydra)}
    return Overrides(["dataset=file", *hydra], {k: v for k, v in keys.items() if k not in given} | text)


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _choices(
    argument: str, sweep: bool, text_lists: Sequence[str], groups: Mapping[str, list[str]]
) -> Sequence[str | tuple[str, Any]]:
    if "=" not in argument and not argument.startswith("~"):
        raise UserError(f"{argument!r} is not of the form key=value. Quote a value that has spaces.")
    key, value = _key(argument), argument.partition("=")[2]
    if key == "experiment":  # many Hydra projects spell it `+experiment=`
        argument = argument.lstrip("+")
    if key == "dataset" and value.endswith(SUFFIXES):
        paths = [Path(each).expanduser() for each in (value.split(",") if sweep else [_unquoted(value)])]
        if all(path.is_file() for path in paths):
            return [(key, path) for path in paths]
    if key == GROUPS_KEY and not argument.startswith("~"):
        values = re.split(r"(?:(?<=\})|(?<=null)),(?=\{|null)", value) if sweep else [value]
        return [(key, _nested(key, each)) for each in values]
    by_label = key in BY_LABEL or (key == POSITIVE_KEY and re.fullmatch(r"\{.+:.+\}", value))
    if by_label and not argument.startswith("~"):
        spaced = re.sub(_LABEL_COLON, r"\1: ", value)
        return [(key, _nested(key, re.sub(_BARE_COMPARISON, r"'\1'", spaced)) or {})]
    if key in NESTED and not argument.startswith("~"):
        empty: Any = {} if key in MAPPINGS else []
        return [(key, _nested(key, re.sub(_BARE_COLON, r"\1: ", value)) or empty)]
    is_group = key.startswith(f"{GROUPS_KEY}.") and not argument.startswith("~")
    if (
        _TEXT_LISTS.fullmatch(key)
        or key in text_lists
        or is_group
        or (_is_rule(key) and value[:1] == "[")
        or (key == LABEL_KEY and re.fullmatch(r"\[.*\]", value))
    ):
        return [(key, _names(each)) for each in (re.split(r"(?<=\]),(?=\[)", value) if sweep else [value])]
    if _TEXT.fullmatch(key):
        whole = not sweep or "separator" in key or _unquoted(value) != value or Path(value).exists()
        values = [value] if whole else value.split(",")
        return [(key, None if v in ("null", "") else "\t" if v == "\\t" else _unquoted(v)) for v in values]
    try:
        override = OverridesParser.create().parse_override(argument)
    except HydraException:
        raise UserError(f"{argument!r} cannot be read. Quote a value that has special characters.") from None
    if not override.is_sweep_override():
        return [argument]
    if not sweep or not override.is_discrete_sweep():
        cure = "Add -m to run each of them. A decimal takes a point."
        raise UserError(f"{argument!r} has several values. {cure}")
    if not isinstance(pattern := override.value(), Glob):
        return [f"{override.get_key_element()}={each}" for each in override.sweep_string_iterator()]
    if key not in groups:
        raise UserError(
            f"{argument!r}: glob chooses among a config group's options. List these, as in {key}=a,b."
        )
    if not (options := pattern.filter(groups[key])):
        raise UserError(f"{argument!r} matches none of {', '.join(groups[key])}.")
    return [f"{override.get_key_element()}={each}" for each in options]


def _is_rule(key: str) -> bool:
    return f"{key}.".startswith(f"{POSITIVE_KEY}.")


def _names(value: str) -> list[str]:
    """`[a,b c,'d,e']` or `a,b c` as names."""
    inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
    quote = "'" if inner.lstrip().startswith("'") or ",'" in inner or ", '" in inner else '"'
    return [name.strip() for name in next(csv.reader([inner], quotechar=quote, skipinitialspace=True), [])]


def _nested(key: str, value: str) -> Any:
    """YAML with every name as text, or None."""
    try:
        return None if value in ("null", "") else yaml.load(value, yaml.BaseLoader) or None
    except yaml.YAMLError:
        raise UserError(
            f"{key} cannot be read. Write it as {NESTED.get(key, _RULES)}, and quote odd names."
        ) from None


def _unquoted(value: str) -> str:
    return value[1:-1] if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" else value
