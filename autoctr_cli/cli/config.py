"""Compose a command's config as plain data, from its defaults, an earlier run and the user's overrides."""

import difflib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from autoctr_cli.cli.commands import COMMANDS, Command
from autoctr_cli.cli.dataset_file import SUFFIXES
from autoctr_cli.cli.defaults import groups_of, register
from autoctr_cli.cli.overrides import MAPPINGS, OUTCOMES_KEY, Overrides, read_overrides
from autoctr_cli.config.searchers import JOINT, OPTIONS, EvolutionOptions
from autoctr_cli.core.checked import flat_items, plain
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.formats.settings import RULES, upgrade_given_dataset
from autoctr_cli.runs.directory import MODEL_COMMANDS, RESUMABLE_COMMANDS, read_config

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the configs inside the package. In a checkout they lie beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
# These values ask for inference. On resume they stand for what the run has inferred.
_INFERRED = {"split": "auto", "time": None, "request": None, "position": None, "infer_requests": True}
_RUN_KEYS = ("cache", "seed", "workers", "threads", "precision")
INHERITED_BY_FINAL_FIT = ("dataset", "features", "trainer", "blocks", "limits", "experiment", *_RUN_KEYS)
_SIBLING_SIMILARITY = 0.7  # for suggesting a key of the same group, by the last part of its name
_KEY_SIMILARITY = 0.85  # for suggesting any other key; higher, since shared group names make keys alike
_MAX_SUGGESTIONS = 3
_BUILT_IN = ("common/run", "common/dataset", *(command.function for command in COMMANDS.values()))


def config_groups(config_dir: Path | None = None) -> dict[str, list[str]]:
    """Return the options of each config group, including those in the user's `config_dir`."""
    groups = sorted(path.name for path in CONFIGS.iterdir() if path.is_dir())
    folders = [CONFIGS, config_dir] if config_dir else [CONFIGS]
    return {
        group: sorted(path.stem for folder in folders for path in (folder / group).glob("*.yaml"))
        for group in groups
    }


def compose_option(group: str, name: str) -> Any:
    """Return the settings of one built-in option of a group, such as `blocks` and `extended`."""
    register(COMMANDS["search"])
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return OmegaConf.to_container(compose(f"{group}/{name}")[group])


def build_config(command: Command, overrides: Overrides, config_dir: Path | None = None) -> dict[str, Any]:
    """Return the config of one run as nested dicts.

    From the weakest to the strongest, a value comes from the defaults, from the run that the command
    resumes or builds on, from the chosen `experiment`, and from the user's overrides.
    """
    earlier = _earlier_config(command, overrides)
    overrides = _with_experiment(command, overrides, earlier, config_dir)
    overrides = _with_group_of_named_kind(command, overrides, earlier)
    config = _compose(command, _hydra_arguments(command, overrides, earlier), config_dir)
    _set_text_overrides(config, command, overrides)
    _inherit(config, command, overrides, earlier)
    if "infer_roles" in config.get("dataset", {}):  # a whole data set, and not just keys for reading new rows
        config["dataset"] = upgrade_given_dataset(config["dataset"], continues_run=bool(earlier))
        _settle_split(config["dataset"], overrides, earlier)
    if config.get("trial") is not None and "ensemble" not in overrides.keys:
        config["ensemble"] = 1  # the cost on the Pareto front is that of one network
    if config.get("dataset", {}).get("generate") and config["dataset"]["path"]:
        raise UserError("dataset.path is set, but the data set is the generated demo. Add dataset=file.")
    return config


def _hydra_arguments(command: Command, overrides: Overrides, earlier: Mapping[str, Any]) -> list[str]:
    """Return the overrides for Hydra, with `++` on each key that may or may not exist in the defaults.

    A key of the earlier run's searcher or blocks need not exist in the default ones. A key that a script
    adds with `+` may have come to exist since the script was written.
    """
    addable = tuple(f"{key}=" for key in _keys(earlier) if "." in key)
    if "dataset" in groups_of(command):
        addable += (f"dataset.{RULES}=",)
    names_other_searcher = any(re.match(rf"searcher=(?!{JOINT}$)", argument) for argument in overrides.hydra)
    if "searcher" in groups_of(command) and not names_other_searcher:
        # The default search also takes the options of the searchers that join it.
        addable += tuple(
            f"searcher.{field.name}=" for options in OPTIONS.values() for field in fields(options)
        )
    return [_forced(argument, addable) for argument in overrides.hydra]


def _forced(argument: str, prefixes: tuple[str, ...] = ()) -> str:
    """Return the override with `++`, if it starts with one of `prefixes` or adds a nested key with `+`."""
    if argument.startswith(prefixes) or re.match(r"\+\w+\.", argument):
        return f"++{argument.lstrip('+')}"
    return argument


def _set_text_overrides(config: dict[str, Any], command: Command, overrides: Overrides) -> None:
    """Set the values that bypassed Hydra, and refuse a key that the command does not have."""
    for key, value in overrides.text.items():
        is_mapping = _is_under(key, MAPPINGS) and "groups" in config.get("dataset", {})
        is_mapping |= _is_under(key, [OUTCOMES_KEY]) and OUTCOMES_KEY in config
        if key not in _keys(config) and not is_mapping:
            raise _unknown_key(key, command, _keys(config))
        _set(config, key, value)


def _inherit(
    config: dict[str, Any], command: Command, overrides: Overrides, earlier: Mapping[str, Any]
) -> None:
    """Replace the defaults in `config` by the earlier run's values, and keep all that the user set."""
    inherited = [key for key in earlier if key not in overrides.keys]
    given = {key: value for key, value in flat_items(config) if _is_under(key, overrides.keys)}
    config |= {key: earlier[key] for key in inherited}
    if "dataset.path" in given and "dataset" in inherited and command.name == "final-fit":
        config["dataset"] |= {"valid_path": None, "test_path": None}  # they belong to the earlier file
    for key, value in (given | overrides.text).items():
        _set(config, key, value)


def _settle_split(dataset: dict[str, Any], overrides: Overrides, earlier: Mapping[str, Any]) -> None:
    """Let a named time outrank a preset's or an earlier run's split. A resumed run keeps what it inferred."""
    if overrides.text.get("dataset.time") and "dataset.split" not in overrides.keys:
        dataset["split"] = "auto"
    if overrides.text.get("resume") and "dataset" in earlier:
        for key, inferring in _INFERRED.items():
            if dataset.get(key) == inferring:
                dataset[key] = earlier["dataset"].get(key)


def _with_group_of_named_kind(
    command: Command, overrides: Overrides, earlier: Mapping[str, Any]
) -> Overrides:
    """Make `searcher.kind=NAME` start from that searcher's options, and not from those of the default."""
    kinds = [
        argument.partition("=")[2] for argument in overrides.hydra if argument.startswith("searcher.kind=")
    ]
    if (
        not kinds
        or "searcher" in overrides.keys
        or "searcher" in earlier
        or "searcher" not in groups_of(command)
    ):
        return overrides
    option = kinds[-1] if kinds[-1] in OPTIONS else "random"  # which has no options of its own
    return Overrides([f"searcher={option}", *overrides.hydra], overrides.text)


def _with_experiment(
    command: Command, overrides: Overrides, earlier: Mapping[str, Any], config_dir: Path | None
) -> Overrides:
    """Add the experiment's keys that the command has, and that neither the user nor an earlier run set.

    A Hydra defaults list could not do this: it fails on a group that the command lacks.
    """
    chosen = [argument for argument in overrides.hydra if argument.startswith("experiment=")]
    if overrides.text.get("resume"):  # the run has the experiment's keys, or what replaced them
        if chosen and not earlier.get("experiment"):
            raise UserError("experiment cannot be set on resume. Start a new run.")
        return overrides
    if not chosen and not earlier.get("experiment"):
        return overrides
    config = _compose(command, chosen, config_dir)
    evo_keys = [f"searcher.{name}" for name in vars(EvolutionOptions()) if "searcher" in config]
    known = {*config, *_keys(config), *evo_keys}
    decided = [*overrides.keys, *(() if chosen else earlier)]
    added = [
        f"{key}={value if isinstance(value, str) else json.dumps(value)}"
        for key, value in flat_items((config if chosen else earlier).get("experiment") or {})
        if key in known and not _is_under(key, decided)
    ]
    (implied,) = read_overrides(added)
    return Overrides(implied.hydra + overrides.hydra, implied.text | overrides.text)


def _earlier_config(command: Command, overrides: Overrides) -> dict[str, Any]:
    """Return the settings that the command takes from the run named by `resume` or `run`, if any."""
    resumed = overrides.text.get("resume")
    if command.name in RESUMABLE_COMMANDS and resumed:
        return read_config(Path(resumed).expanduser(), command.name) | {"out": None}
    source = overrides.text.get("run")
    if command.name == "final-fit" and source:
        config = read_config(Path(source).expanduser(), "search", *MODEL_COMMANDS)
        return {key: value for key, value in config.items() if key in INHERITED_BY_FINAL_FIT}
    return {}


def _compose(command: Command, arguments: list[str], config_dir: Path | None) -> Any:
    """Compose the config with Hydra, and turn each of its errors into a short `UserError`."""
    register(command)
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        try:
            composed = compose(command.function, [*arguments, *_search_path(config_dir)])
            return OmegaConf.to_container(composed, resolve=True)
        except MissingConfigException as error:
            group, _, name = str(error.missing_cfg_file).partition("/")
            if name.endswith(SUFFIXES):
                raise UserError(f"{group}: no file at {name}.") from None
            hint = suggest(name, error.options or [])
            if group == "dataset":
                hint += f" For a file of your own: dataset=file dataset.path={name}"
            raise UserError(f"{group}={name} is not an option. {hint}") from None
        except yaml.YAMLError as error:
            raise UserError(f"A config file is not valid YAML: {error}") from None
        except (HydraException, OmegaConfBaseException, ValueError) as error:
            key = _refused_key(command, arguments, error.__cause__)
            if key:
                known = {*_keys(plain(command.settings())), *config_groups()}
                raise _unknown_key(key, command, known - {key}) from None
            raise UserError(str(error).splitlines()[0]) from None


def _refused_key(command: Command, arguments: list[str], cause: BaseException | None) -> str | None:
    """Return the key that Hydra could not set: one that the config lacks, or a group of another command."""
    keys = [argument.partition("=")[0] for argument in arguments]
    if isinstance(cause, ConfigAttributeError | ConfigKeyError):  # it names the first part that is missing
        return next((key for key in keys if _is_under(key, [str(cause.full_key)])), cause.full_key)
    return next((key for key in keys if key in config_groups() and key not in groups_of(command)), None)


def _unknown_key(key: str, command: Command, known: Iterable[str]) -> UserError:
    """Return the error for an unknown key. It suggests that name in other groups, or a near spelling."""
    names = sorted(known)
    group, _, last = key.rpartition(".")
    siblings = {name.rpartition(".")[2]: name for name in names if name.rpartition(".")[0] == group}
    near = (
        [name for name in names if name.rpartition(".")[2] == last]
        or [siblings[name] for name in difflib.get_close_matches(last, siblings, 1, _SIBLING_SIMILARITY)]
        or difflib.get_close_matches(key, names, 1, _KEY_SIMILARITY)
    )
    listed = f"`autoctr {command.name} --help` lists the keys."
    cure = f"Did you mean {' or '.join(map(repr, near[:_MAX_SUGGESTIONS]))}?" if near else listed
    return UserError(f"{key} is not a key of `autoctr {command.name}`. {cure}")


def _search_path(config_dir: Path | None) -> list[str]:
    """Return the override that makes Hydra also look in the user's `config_dir`, if there is one."""
    if config_dir is None:
        return []
    if not config_dir.is_dir():
        raise UserError(f"--config-dir: {config_dir} is not a folder.")
    for path in config_dir.rglob("*.yaml"):
        name = path.relative_to(config_dir)
        if (CONFIGS / name).exists() or name.with_suffix("").as_posix() in _BUILT_IN:
            raise UserError(f"{path} has the name of a built-in config, which would hide it. Rename it.")
    quoted = str(config_dir.absolute()).replace("'", "\\'")
    return [f"hydra.searchpath=['file://{quoted}']"]


def _keys(config: Mapping[str, Any]) -> list[str]:
    return [key for key, _ in flat_items(config)]


def _is_under(key: str, given: Iterable[str]) -> bool:
    """Tell whether the dotted `key` is one of the `given` keys, or is nested in one."""
    return any(key == name or key.startswith(f"{name}.") for name in given)


def _set(config: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key in nested dicts, and create the dicts on the way to it."""
    *parents, last = key.split(".")
    for parent in parents:
        config[parent] = config[parent] if isinstance(config.get(parent), dict) else {}
        config = config[parent]
    config[last] = value
