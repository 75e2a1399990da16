"""The short command line that composes a stored config again."""

import functools
import json
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from autoctr_cli.cli.commands import COMMANDS, Command
from autoctr_cli.cli.config import build_config, compose_option, config_groups
from autoctr_cli.cli.overrides import NESTED, POSITIVE_KEY, read_overrides
from autoctr_cli.config.run import RunSettings
from autoctr_cli.core.checked import flat_items, parse, plain
from autoctr_cli.runs.directory import MODELS, is_run, read_config

_DEFAULT_CACHE = Path(RunSettings.cache).parts
_ROUNDS = 3  # one key can move another's default, as `trial` does that of `ensemble`
_ABSENT: Any = object()
_Config = Mapping[str, Any]


def format_command(name: str, config: _Config) -> tuple[str, list[str]]:
    """The line, and the keys in which its config still differs. It is checked by composing it."""
    command = COMMANDS[name]
    wanted, source = _checked(command, config), config.get("run")
    # A final fit inherits from its run. If that is gone, all that it inherited is written out.
    named = [_override("run", source)] if source else []
    there = bool(source) and is_run(folder := Path(source or "").expanduser())
    start, inherited = (named, repr(read_config(folder, "search", *MODELS))) if there else ([], "")
    groups, keys = list[str](), dict[str, list[str]]()

    def compose(*arguments: str) -> tuple[_Config, _Config]:
        return _composed(command, (*start, *arguments), inherited)

    if config.get("experiment") and config["experiment"] != compose()[0].get("experiment"):
        groups += [f"experiment={k}" for k, v in _options("experiment").items() if v == config["experiment"]]
    groups += _groups(command, wanted, *compose(*groups))
    for _ in range(_ROUNDS + 1):
        arguments = [*groups, *(each for overrides in keys.values() for each in overrides)]
        composed, checked = compose(*arguments)
        differing = dict(_differences(wanted, checked))
        if not (new := {key: value for key, value in differing.items() if key not in keys}):
            break
        keys |= {key: _overrides(key, value, composed) for key, value in new.items()}
    # Words of any alphabet are safe in a shell, and `~` and brackets are not.
    words = (a if re.fullmatch(r"[\w@%+=:,./-]+", a) else shlex.quote(a) for a in (*named, *arguments))
    return " ".join(("autoctr", name, *words)), list(differing)


@functools.lru_cache(maxsize=64)
def _composed(command: Command, arguments: tuple[str, ...], inherited: str) -> tuple[_Config, _Config]:
    """Hydra is slow, and the runs of a sweep ask alike. `inherited` only keeps the cache true."""
    composed = build_config(command, read_overrides(arguments)[0])
    return composed, _checked(command, composed)


def _checked(command: Command, config: _Config) -> dict[str, Any]:
    """With the defaults of newer keys, and without the keys that only say where a run was written."""
    checked = plain(parse(command.settings, config, "config"))
    if Path(checked["cache"] or "").parts[-2:] == _DEFAULT_CACHE:
        checked["cache"] = str(Path(*_DEFAULT_CACHE))
    return {key: value for key, value in checked.items() if key not in ("out", "resume", "run", "experiment")}


@functools.cache
def _options(group: str) -> dict[str, dict[str, Any]]:
    return {name: compose_option(group, name) for name in config_groups()[group]}


def _groups(command: Command, wanted: _Config, composed: _Config, start: _Config) -> Iterator[str]:
    """For each group, the option that leaves the fewest keys to set, unless it is no better than `start`."""
    for group in config_groups():
        if group not in wanted or wanted[group] == start[group]:
            continue
        want, options = wanted[group], _options(group)
        if group == "dataset":
            name = "demo" if want["generate"] else want["name"]
            name = name if name in options and (name == "demo") == bool(want["generate"]) else "file"
            if name != start[group]["name"]:
                yield f"dataset={name}"
            continue
        filled = {name: _checked(command, {**composed, group: each})[group] for name, each in options.items()}
        choices = {"": start[group], **filled}
        if best := min(choices, key=lambda name: len([*_differences(want, choices[name])])):
            yield f"{group}={best}"


def _differences(wanted: _Config, given: _Config, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in {**wanted, **given}:
        key, want, have = prefix + name, wanted.get(name, _ABSENT), given.get(name, _ABSENT)
        if not (isinstance(want, dict) and isinstance(have, dict)):
            if want != have:
                yield key, want
        elif key in (*NESTED, POSITIVE_KEY) or (key == "blocks.types" and [*want] != [*have]):
            if [*want.items()] != [*have.items()]:  # their order decides what a seed draws
                yield key, want
        else:
            yield from _differences(want, have, f"{key}.")


def _overrides(key: str, value: Any, composed: _Config) -> list[str]:
    there = any(name == key or name.startswith(f"{key}.") for name, _ in flat_items(composed))
    if value is _ABSENT:
        return [f"~{key}"] * there
    if there and isinstance(value, dict) and key not in (*NESTED, POSITIVE_KEY):  # Hydra would merge the two
        return [f"~{key}", f"++{_override(key, value)}"]
    return [("" if there else "++") + _override(key, value)]


def _override(key: str, value: Any) -> str:
    """The plainest spelling that is read back as `value`."""
    if key in NESTED or (key == POSITIVE_KEY and isinstance(value, dict)):
        return f"{key}={json.dumps(_without_nulls(value), ensure_ascii=False, separators=(',', ':'))}"
    if not read_overrides([f"{key}=x"])[0].text:
        return f"{key}={_for_hydra(value)}"
    if isinstance(value, list):
        quoted = ([q + name.replace(q, 2 * q) + q for name in value] for q in "\"'")
        spellings = [f"[{','.join(names)}]" for names in (value, *quoted)]
    else:
        spellings = ["null"] if value is None else [value.replace("\t", "\\t"), f'"{value}"']
    arguments = [f"{key}={each}" for each in spellings if "\n" not in each or each is not spellings[0]]
    return next((a for a in arguments if read_overrides([a])[0].text[key] == value), arguments[-1])


def _without_nulls(value: Any) -> Any:
    """Of the joins, in which `null` would be read as a name."""
    if not isinstance(value, list):
        return value
    return [{k: v for k, v in x.items() if v is not None} if isinstance(x, dict) else x for x in value]


def _for_hydra(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{_for_hydra(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_for_hydra, value))}]"
    if isinstance(value, str) and value.isidentifier() and value.lower() not in ("null", "true", "false"):
        return value
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")
