"""The implementation of `autoctr_cli.fit`, which turns keyword arguments into a run of the `fit` command."""

import contextlib
import difflib
import hashlib
import multiprocessing
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet
import torch

from autoctr_cli.config.commands import FitSettings
from autoctr_cli.config.dataset import PATH_KEYS, ROLE_KEYS, TABLE_KEYS, DatasetSpec
from autoctr_cli.config.recipe import AUTO_TRAINER, PAPER_TRAINER
from autoctr_cli.config.search import FIDELITIES
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError, suggest
from autoctr_cli.core.files import write_file
from autoctr_cli.core.mapped import temporary_cache
from autoctr_cli.data.io.frames import as_table
from autoctr_cli.formats.settings import upgrade_given_dataset
from autoctr_cli.model.predictor import Predictor
from autoctr_cli.workflows.fit import fit as fit_command

# The keyword arguments that are accepted. Those left out select a preset or an earlier run, or name the data,
# which comes as an argument of its own.
_DATASET_KEYS = {field.name for field in fields(DatasetSpec)} - {"name", "source", "generate", "path"}
_COMMAND_KEYS = {field.name for field in fields(FitSettings)} - {"dataset", "resume", "experiment"}
# These dataset keys take a list of columns, and a single name is accepted too.
_COLUMN_LIST_KEYS = (*ROLE_KEYS, "outcome_columns", "drop")
# A dict for one of these groups is laid over the group's defaults, unless it names a `kind`.
_MERGED_GROUPS = ("trainer", "searcher", "fidelity")
# These groups also take the name of an option, as on the command line.
_NAMED_OPTIONS: dict[str, Mapping[str, object]] = {
    "trainer": {"auto": AUTO_TRAINER, "paper": PAPER_TRAINER},
    "fidelity": FIDELITIES,
}
_DIGEST_LENGTH = 24  # the hexadecimal digits of a table's hash that name its folder in the cache


def fit(
    data: Any, minutes: float | None, out: str | os.PathLike[str] | None, keys: Mapping[str, Any]
) -> Predictor:
    """Run the `fit` command on a table or a path, and open the model that it writes.

    `autoctr_cli.fit` documents the arguments. `keys` holds its `label` and its further keyword arguments.
    """
    keys = upgrade_given_dataset(dict(keys), continues_run=False)
    _refuse_unknown_keys(keys)
    # Without `out`, the run goes into a temporary folder, which the returned model owns and later deletes.
    temporary_run = None if out else tempfile.TemporaryDirectory(prefix="autoctr-")
    run_folder = Path(temporary_run.name, "model") if temporary_run else out
    with contextlib.ExitStack() as stack:
        if keys.get("cache"):
            cache = keys["cache"]
        elif temporary_run:
            cache = stack.enter_context(temporary_cache())
        else:
            cache = FitSettings.cache  # a run that is kept must be able to find its data again
        dataset = _dataset_config(data, keys, Path(cache).expanduser())
        config = _command_config(keys, minutes)
        config |= {"dataset": dataset, "out": str(run_folder), "cache": str(cache)}
        stack.enter_context(_restoring_torch_state())
        folder = fit_command(parse(FitSettings, config, "fit")).folder
        return Predictor(folder, owning=temporary_run)


def _refuse_unknown_keys(keys: Mapping[str, Any]) -> None:
    """Raise a `UserError` for a key that is not accepted, and suggest the closest one that is."""
    for key in keys.keys() - _DATASET_KEYS - _COMMAND_KEYS:
        if closest := difflib.get_close_matches(key, [*_DATASET_KEYS, *_COMMAND_KEYS, "minutes"], 1):
            advice = f"Did you mean {closest[0]!r}?"
        else:
            advice = "It takes the keys of `autoctr fit` and of its dataset."
        raise UserError(f"fit has no argument {key!r}. {advice}")


def _dataset_config(data: Any, keys: Mapping[str, Any], cache: Path) -> dict[str, Any]:
    """Return the `dataset` group for `data` and the dataset keys among `keys`. None stands for a default.

    Any table, be it the log, a held-out split, a side table, events or outcomes, is written to `cache`.
    """
    given = {key: keys[key] for key in keys if key in _DATASET_KEYS} | {"path": data}
    dataset = {key: value for key, value in given.items() if value is not None}
    dataset |= {key: _as_path(dataset[key], cache, "log") for key in PATH_KEYS if key in dataset}
    dataset |= {key: [dataset[key]] for key in _COLUMN_LIST_KEYS if isinstance(dataset.get(key), str)}
    for key, file_name in zip(TABLE_KEYS, ("side", "events", "outcomes"), strict=True):
        if isinstance(dataset.get(key), list | tuple):
            numbered = enumerate(dataset[key], 1)
            dataset[key] = [_with_path(entry, cache, f"{file_name}{number}") for number, entry in numbered]
    return plain(DatasetSpec()) | dataset


def _with_path(entry: Any, cache: Path, file_name: str) -> Any:
    """Return one entry of `joins`, `events` or `outcomes` with a path in place of its table."""
    if not isinstance(entry, Mapping):
        return entry  # `parse` will say what is wrong with it
    return {**entry, "path": _as_path(entry.get("path"), cache, file_name)}


def _command_config(keys: Mapping[str, Any], minutes: float | None) -> dict[str, Any]:
    """Return the settings of the command, other than its dataset, as `parse` takes them."""
    config = {key: value for key, value in keys.items() if key in _COMMAND_KEYS}
    defaults = plain(FitSettings())
    for group in _MERGED_GROUPS:  # as on the command line, giving one key leaves the others as they are
        given = config.get(group)
        if isinstance(given, Mapping) and "kind" not in given:
            config[group] = defaults[group] | dict(given)
        if isinstance(given, str) and group in _NAMED_OPTIONS:
            config[group] = _named_option(group, given)
    if isinstance(config.get("searcher"), str):
        config["searcher"] = {"kind": config["searcher"]}
    if multiprocessing.parent_process():  # a worker process, such as joblib's, cannot always have children
        config.setdefault("executor", {"kind": "in_process"})
    config["budget"] = {"minutes": minutes, **config.get("budget", {})}
    return config


def _named_option(group: str, name: str) -> Any:
    """Return the settings that `GROUP=NAME` stands for on the command line."""
    options = _NAMED_OPTIONS[group]
    if name not in options:
        raise UserError(f"{group}={name} is not an option. {suggest(name, options)}")
    return plain(options[name])


def _as_path(data: Any, cache: Path, name: str) -> str:
    """Return a path as it is. Write a table to the cache as `name`.parquet, and return that file's path.

    The file's folder is named after its content, so a second fit on the same table reuses the encoded data.
    """
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    buffer = pa.BufferOutputStream()
    pyarrow.parquet.write_table(as_table(data), buffer)
    content = memoryview(buffer.getvalue())
    digest = hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]
    path = cache.absolute() / "tables" / digest / f"{name}.parquet"
    if not path.exists():
        write_file(path, content)  # type: ignore[arg-type]
    return str(path)


@contextlib.contextmanager
def _restoring_torch_state() -> Iterator[None]:
    """Enable gradients for the block, and afterwards undo what training changes in torch's global state.

    The caller gets its thread count and its CPU random state back. torch cannot say whether denormal numbers
    were being flushed, so that is set to its default.
    """
    threads = torch.get_num_threads()
    try:
        with torch.random.fork_rng([]), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)
