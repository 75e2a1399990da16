"""A command's help shows the defaults that a run really uses."""

import pytest
import yaml

from autoctr_cli.cli import help as help_text
from autoctr_cli.cli.commands import COMMANDS
from autoctr_cli.cli.defaults import groups_of


def listed(help_output, heading):
    """Return the `key=value` settings under a heading of the help, each with its note."""
    lines = help_output.partition(f"{heading} and their defaults:\n")[2].partition("\n\n")[0].splitlines()
    return {line.partition(" # ")[0].strip(): line.partition(" # ")[2] for line in lines}


def value_of(config, key):
    for name in key.split("."):
        config = config[name]
    return config


@pytest.mark.parametrize("command", COMMANDS)
def test_the_listed_defaults_are_those_of_the_composed_config(autoctr, command):
    shown = autoctr(command, "--help").out
    groups = [group for group in listed(shown, "config groups") if not group.endswith("=null")]
    assert autoctr(command, *groups, "--cfg").out == autoctr(command, "--cfg").out
    on_a_file = ["dataset=file"] if "dataset" in groups_of(COMMANDS[command]) else []
    config = yaml.safe_load(autoctr(command, *on_a_file, "--cfg").out)
    settings = dict(setting.split("=", 1) for setting in listed(shown, "keys"))
    assert {key.partition(".")[0] for key in settings} == set(config)
    for key, text in settings.items():
        assert yaml.safe_load(text) == value_of(config, key), key


@pytest.mark.parametrize("command", COMMANDS)
def test_a_default_that_is_resolved_later_has_a_note(autoctr, command):
    notes = listed(autoctr(command, "--help").out, "keys")
    assert [
        setting for setting, note in notes.items() if setting.endswith(("=null", "=auto")) and not note
    ] == []


def test_every_note_belongs_to_a_key(autoctr):
    keys = {
        command: {setting.partition("=")[0] for setting in listed(autoctr(command, "--help").out, "keys")}
        for command in COMMANDS
    }
    assert {*help_text._NOTES, *help_text._NEW_ROWS_NOTES} <= set().union(*keys.values())
    for command, notes in help_text._COMMAND_NOTES.items():
        assert set(notes) <= keys[command]


def test_the_demos_columns_are_not_shown_as_defaults(autoctr):
    assert {"dataset.label=label", "dataset.numeric=[]"} <= set(listed(autoctr("fit", "--help").out, "keys"))
