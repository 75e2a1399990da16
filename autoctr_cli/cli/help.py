"""Write the text of `autoctr COMMAND --help`: each config group and key, with its real default.

The values come from the config that the command composes. Where a value only stands for something that is
decided later, such as `null` or `auto`, a note beside it says what the run will use.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from autoctr_cli.cli.commands import Command
from autoctr_cli.cli.config import INHERITED_BY_FINAL_FIT, build_config, config_groups
from autoctr_cli.cli.defaults import groups_of
from autoctr_cli.cli.overrides import hydra_value, read_overrides
from autoctr_cli.config.recipe import AUTO

_NOTE_COLUMN = 34  # where the notes start, unless a setting is longer
_INFERRED_ROLES = "unlisted columns get an inferred role"
_NOTES = {
    "out": "a new folder, runs/COMMAND-DATE-TIME-ID",
    "workers": "one per `threads` CPU cores (at most 16), or three per GPU",
    "threads": "per worker",
    "device": "cuda if a GPU is usable, else cpu",
    "precision": "bf16 if the hardware supports it, else fp32",
    "dataset.path": "required: a file, folder or glob",
    "dataset.valid_path": "a tenth of dataset.path is held out",
    "dataset.test_path": "a tenth of dataset.path is held out",
    "dataset.profile_path": "none; KDD Cup 2012's userid_profile.txt",
    "dataset.source": "none; where to get the file, shown if it is missing",
    "dataset.generate": "no synthetic rows; dataset=demo generates them",
    "dataset.candidates": "each row is one impression, and not a request with a list of them",
    "dataset.outcomes": "the labels are columns of the log, and not files of their own",
    "dataset.impressions": "each row is one impression",
    "dataset.positive": "the label is 0/1, -1/1, true/false or yes/no",
    "dataset.label_weights": "each label's loss has weight 1",
    "dataset.numeric": _INFERRED_ROLES,
    "dataset.categorical": _INFERRED_ROLES,
    "dataset.multi_valued": _INFERRED_ROLES,
    "dataset.text": _INFERRED_ROLES,
    "dataset.timestamps": _INFERRED_ROLES,
    "dataset.outcome_columns": "the suspected leaks",
    "dataset.drop": "suspected leaks and useless columns are dropped too",
    "dataset.time": "inferred, if the log has an event time",
    "dataset.split": "by time if the log has an event time, else at random",
    "dataset.user": "none; it is not inferred",
    "dataset.item": "none; it is not inferred",
    "dataset.request": "inferred, if a column says which rows were scored together",
    "dataset.position": "inferred, if the log has requests and a column of their slots",
    "dataset.refresh": "counts of past clicks are frozen; 60s makes them live",
    "dataset.impression_refresh": "the same as dataset.refresh",
    "dataset.keys": "the columns to count past clicks by are selected",
    "dataset.weight": "every row has weight 1",
    "dataset.columns": "read from the header",
    "dataset.separator": "detected from the file",
    "dataset.day_first": "inferred from the dates",
    "dataset.timezone": "UTC",
    "dataset.rare_below": "for trainer=paper; trainer=auto tunes trainer.rare_below",
    "dataset.groups": "found by clustering the columns, for blocks=extended",
    "features.memory": "counts of past clicks are kept if they help on validation",
    "features.text_model": "no sentence encoder, and no download; try Xenova/all-MiniLM-L6-v2",
    "executor.address": "this machine",
    "searcher.portfolio": "the built-in list of starting models",
    "searcher.searchers": "further searchers that propose blocks, such as evo or module:Class",
    "fidelity.rows": "as many as the time allows; a sample has at most 1,600,000",
    "fidelity.hash_size": "no hashing",
    "study.rows": "5%, 20%, 50% and 100% of min(half the rows, 8,000,000)",
    "study.hash_size": "10,000, or less on a small data set",
    "budget.trials": "an upper limit; budget.minutes may end the search first",
    "budget.initial": "for searcher=joint, the most starting models before the first change",
    "budget.tune": "no time for tuning first under searcher=joint, and otherwise 0.3",
    "budget.refine": "for searcher=joint, 0 turns off hyperparameter changes",
    "budget.reseed": "for searcher=joint, 0 turns off retraining with new seeds",
    "limits.macs": "no limit",
    "limits.params": "no limit",
    "limits.width": "no limit",
    "limits.latency_ms": "no limit",
    "resume": "a new run",
    "base": "no fixed architecture to build on",
    "tracking": "nothing is logged to MLflow",
    "ensemble": "the most networks in the model",
    "baselines": "trained in this run, as far as the time allows",
    "model": "required",
    "input": "required: a file, folder or glob",
    "run": "required",
    "architecture": "in place of run: a JSON file or a baseline's name",
    "group": "GAUC is computed per user",
    "outcomes": "the labels are columns of the input",
}
# The commands that score new rows have their own `dataset` keys, which mostly follow the model.
_NEW_ROWS_NOTES = {
    "dataset.negative_rate": "1: the input has all its non-clicks",
    "dataset.joins": "the side tables that the model was fitted with",
    "dataset.events": "the tables of events that the model was fitted with",
}
_COMMAND_NOTES = {
    "baselines": {"models": "also the base rate, CatBoost if installed, and those for requests or labels"},
    "final-fit": {
        "run": "required, unless architecture is set",
        "trial": "the search's best trials",
        "ensemble": "the most networks in the model; 1 if trial is set",
        "budget.minutes": "about half the search's time, or estimated for a model; at least 0.5",
    },
    "predict": {"output": "probabilities.csv in `out`"},
    "export": {"output": "model.onnx or bundle in `out`"},
    "serve": {"out": "MODEL.observed, beside the model; only used with observe=true"},
    "report": {"output": "report.html in `out`"},
    "rank-consistency": {"budget.minutes": "no limit"},
    "compare": {
        "model": "not used; see models",
        "input": "required with models",
        "runs": "required, unless models is set",
    },
    "transfer": {"cache": "each search's own cache", "runs": "required"},
    "draw": {"run": "required, unless architecture is set"},
    "importance": {
        "model": "required, unless run is set",
        "input": "the model's validation rows",
        "run": "in place of model: a search",
    },
}


def settings_help(command: Command) -> str:
    """Return the part of a command's help that lists its config groups and keys."""
    groups = groups_of(command)
    # The demo's label and columns say nothing of what a run on the user's own file will use.
    (overrides,) = read_overrides(["dataset=file"] if "dataset" in groups else [])
    config = build_config(command, overrides)
    paragraphs = []
    if groups:
        paragraphs.append(["config groups and their defaults:", *_group_lines(groups)])
    key_lines = [
        _line(f"{key}={hydra_value(value)}", _note(command, key, value)) for key, value in _settings(config)
    ]
    paragraphs.append(["keys and their defaults:", *key_lines])
    paragraphs.append(_remarks(command, config))
    return "\n\n".join("\n".join(lines) for lines in paragraphs)


def _group_lines(groups: Mapping[str, str | None]) -> Iterator[str]:
    """Yield each group's default option, with the other options as its note."""
    options = config_groups()
    for group, default in sorted(groups.items()):
        others = [option for option in options[group] if option != default]
        if group == "dataset":
            others.append("FILE.yaml")
        yield _line(f"{group}={default or 'null'}", f"or {', '.join(others)}")


def _settings(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each setting. An empty mapping is a setting too."""
    for name, value in config.items():
        if isinstance(value, dict) and value:
            yield from _settings(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _note(command: Command, key: str, value: Any) -> str:
    """Return what a run uses if `key` keeps its default `value`, or "" if the value says it all."""
    command_notes = _COMMAND_NOTES.get(command.name, {})
    if key in command_notes:
        return command_notes[key]
    if key.startswith("dataset.") and "dataset" not in groups_of(command):
        return _NEW_ROWS_NOTES.get(key, "as in training")
    if key.startswith("trainer.") and value == AUTO:
        return "chosen automatically"
    return _NOTES.get(key, "")


def _remarks(command: Command, config: Mapping[str, Any]) -> list[str]:
    """Return the cases in which a run has other defaults than the listed ones."""
    remarks = []
    if "dataset" in groups_of(command):
        remarks.append("The dataset keys are shown for dataset=file and dataset=FILE.yaml.")
    if command.name == "final-fit":
        remarks.append("With run=DIR, these default to that run's values instead:")
        remarks.append(f"  {', '.join(INHERITED_BY_FINAL_FIT)}")
    if "resume" in config:
        remarks.append("With resume=DIR, every key defaults to that run's value.")
    return [*remarks, "Add --cfg to a command line to print its config without running it."]


def _line(setting: str, note: str) -> str:
    return f"  {setting:<{_NOTE_COLUMN}} # {note}" if note else f"  {setting}"
