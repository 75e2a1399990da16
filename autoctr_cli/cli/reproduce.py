"""Turn a stored config back into a short command line that repeats its run."""

import functools
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from autoctr_cli.cli.commands import COMMANDS, Command
from autoctr_cli.cli.config import build_config, compose_option, config_groups
from autoctr_cli.cli.overrides import NESTED, POSITIVE_KEY, hydra_value, read_overrides
from autoctr_cli.config.run import RunSettings
from autoctr_cli.core.checked import flat_items, parse, plain
from autoctr_cli.runs.directory import MODEL_COMMANDS, is_run, read_config

_DEFAULT_CACHE = Path(RunSettings.cache).parts
_ROUNDS = 3  # one key can move another's default, as `trial` does that of `ensemble`
_ABSENT: Any = object()
_Config = Mapping[str, Any]


def format_command(name: str, config: _Config) -> tuple[str, list[str]]:
    """Return the shell line that runs command `name` with `config`, and the keys that it cannot set.

    It starts from the defaults, chooses the closest option of each config group, and then adds an override
    for each key that differs. The line is composed again after each round, which also checks it.
    """
    command = COMMANDS[name]
    wanted = _checked(command, config)
    source = config.get("run")
    run_arguments = [_override("run", source)] if source else []
    # A final fit inherits from its run. If that is gone, all that it inherited is written out.
    inheriting: list[str] = []
    inherited = ""
    if source and is_run(Path(source).expanduser()):
        inheriting = run_arguments
        inherited = repr(read_config(Path(source).expanduser(), "search", *MODEL_COMMANDS))

    def compose(*arguments: str) -> tuple[_Config, _Config]:
        return _composed(command, (*inheriting, *arguments), inherited)

    groups = []
    experiment = config.get("experiment")
    if experiment and experiment != compose()[0].get("experiment"):
        options = _options("experiment")
        groups += [f"experiment={option}" for option in options if options[option] == experiment]
    groups += _groups(command, wanted, *compose(*groups))
    key_overrides: dict[str, list[str]] = {}
    for _ in range(_ROUNDS + 1):
        arguments = [*groups, *(override for overrides in key_overrides.values() for override in overrides)]
        composed, checked = compose(*arguments)
        differing = dict(_differences(wanted, checked))
        new_keys = [key for key in differing if key not in key_overrides]
        if not new_keys:
            break
        key_overrides |= {key: _overrides(key, differing[key], composed) for key in new_keys}
    words = [_shell_word(argument) for argument in (*run_arguments, *arguments)]
    return " ".join(("autoctr", name, *words)), list(differing)


def _shell_word(argument: str) -> str:
    """Quote an argument if a shell needs it. Unlike `shlex.quote`, this leaves non-ASCII letters bare."""
    return argument if re.fullmatch(r"[\w@%+=:,./-]+", argument) else shlex.quote(argument)


@functools.lru_cache(maxsize=64)
def _composed(command: Command, arguments: tuple[str, ...], inherited: str) -> tuple[_Config, _Config]:
    """Return the config that the arguments compose, as it is and as `_checked` normalises it.

    The result is cached, because Hydra is slow. `inherited` is the text of the earlier run's config. It is
    only a part of the cache's key, so that a changed run is composed again.
    """
    composed = build_config(command, read_overrides(arguments)[0])
    return composed, _checked(command, composed)


def _checked(command: Command, config: _Config) -> dict[str, Any]:
    """Normalise a config for comparison: fill in missing defaults, and drop the keys that locate a run."""
    checked = plain(parse(command.settings, config, "config"))
    if Path(checked["cache"] or "").parts[-2:] == _DEFAULT_CACHE:
        checked["cache"] = str(Path(*_DEFAULT_CACHE))
    return {key: value for key, value in checked.items() if key not in ("out", "resume", "run", "experiment")}


@functools.cache
def _options(group: str) -> dict[str, dict[str, Any]]:
    return {name: compose_option(group, name) for name in config_groups()[group]}


def _groups(command: Command, wanted: _Config, composed: _Config, start: _Config) -> Iterator[str]:
    """Yield `group=option` for each group in which an option leaves fewer keys to set than `start` does.

    `composed` is the config so far, and `start` is its normalised form.
    """
    for group in config_groups():
        if group not in wanted or wanted[group] == start[group]:
            continue
        target = wanted[group]
        options = _options(group)
        if group == "dataset":
            name = _dataset_option(target, options)
            if name != start[group]["name"]:
                yield f"dataset={name}"
            continue
        choices = {"": start[group]}
        for name, settings in options.items():
            choices[name] = _checked(command, {**composed, group: settings})[group]
        best = min(choices, key=lambda name: len([*_differences(target, choices[name])]))
        if best:
            yield f"{group}={best}"


def _dataset_option(dataset: _Config, options: _Config) -> str:
    """Return the option of the `dataset` group to start from: the demo, a preset of its name, or `file`."""
    if dataset["generate"]:
        return "demo"
    is_preset = dataset["name"] in options and dataset["name"] != "demo"
    return dataset["name"] if is_preset else "file"


def _differences(wanted: _Config, given: _Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each dotted key in which the configs differ, with its wanted value or else `_ABSENT`."""
    for name in {**wanted, **given}:
        key = prefix + name
        want = wanted.get(name, _ABSENT)
        have = given.get(name, _ABSENT)
        if not (isinstance(want, dict) and isinstance(have, dict)):
            if want != have:
                yield key, want
        elif key in (*NESTED, POSITIVE_KEY) or (key == "blocks.types" and [*want] != [*have]):
            if [*want.items()] != [*have.items()]:  # their order decides what a seed draws
                yield key, want
        else:
            yield from _differences(want, have, f"{key}.")


def _overrides(key: str, value: Any, composed: _Config) -> list[str]:
    """Return the overrides that give `key` exactly this value in `composed`, or that delete it."""
    exists = any(name == key or name.startswith(f"{key}.") for name, _ in flat_items(composed))
    if value is _ABSENT:
        return [f"~{key}"] if exists else []
    if not exists:
        return [f"++{_override(key, value)}"]
    if isinstance(value, dict) and key not in (*NESTED, POSITIVE_KEY):  # Hydra would merge the two
        return [f"~{key}", f"++{_override(key, value)}"]
    return [_override(key, value)]


def _override(key: str, value: Any) -> str:
    """Return `key=value` in the plainest spelling that is read back as `value`."""
    if key in NESTED or (key == POSITIVE_KEY and isinstance(value, dict)):
        return f"{key}={json.dumps(_without_nulls(value), ensure_ascii=False, separators=(',', ':'))}"
    bypasses_hydra = bool(read_overrides([f"{key}=x"])[0].text)
    if not bypasses_hydra:
        return f"{key}={hydra_value(value)}"
    arguments = [f"{key}={spelling}" for spelling in _text_spellings(value)]
    if "\n" in arguments[0]:  # a line break is only read back inside quotes
        del arguments[0]
    faithful = (argument for argument in arguments if read_overrides([argument])[0].text[key] == value)
    return next(faithful, arguments[-1])


def _text_spellings(value: str | list[str] | None) -> list[str]:
    """Return the ways to write a text or a list of texts: first bare, and then quoted."""
    if value is None:
        return ["null"]
    if isinstance(value, str):
        return [value.replace("\t", "\\t"), f'"{value}"']
    spellings = [f"[{','.join(value)}]"]
    for quote in "\"'":
        quoted = [quote + name.replace(quote, quote + quote) + quote for name in value]
        spellings.append(f"[{','.join(quoted)}]")
    return spellings


def _without_nulls(value: Any) -> Any:
    """Drop the null settings, as of a join, in which `null` would be read back as a column's name."""
    if isinstance(value, list):
        return list(map(_without_nulls, value))
    if isinstance(value, dict):
        return {key: setting for key, setting in value.items() if setting is not None}
    return value
