"""`autoctr_cli.fit`: the `fit` command on a table or a path."""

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
from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_file
from autoctr_cli.core.mapped import temporary_cache
from autoctr_cli.data.io.frames import as_table
from autoctr_cli.formats.settings import upgrade_given_dataset
from autoctr_cli.model.predictor import Predictor
from autoctr_cli.workflows.fit import fit as fit_command

_OF_DATASET = {each.name for each in fields(DatasetSpec)} - {"name", "source", "generate", "path"}
_OF_FIT = {each.name for each in fields(FitSettings)} - {"dataset", "resume", "experiment"}
_LISTS = ("numeric", "categorical", "multi_valued", "timestamps", "drop")


def fit(
    data: Any, minutes: float | None, out: str | os.PathLike[str] | None, keys: Mapping[str, Any]
) -> Predictor:
    keys = upgrade_given_dataset(dict(keys), continues_run=False)
    for key in keys.keys() - _OF_DATASET - _OF_FIT:
        near = difflib.get_close_matches(key, [*_OF_DATASET, *_OF_FIT, "minutes"], 1)
        cure = (
            f"Did you mean {near[0]!r}?" if near else "It takes the keys of `autoctr fit` and of its dataset."
        )
        raise UserError(f"fit has no argument {key!r}. {cure}")
    scratch = None if out else tempfile.TemporaryDirectory(prefix="autoctr-")
    place = Path(scratch.name) if scratch else None
    with contextlib.ExitStack() as stack:
        # Without `out`, nothing outlives the model. With it, the run finds its data in the cache again.
        cache = keys.get("cache") or (
            stack.enter_context(temporary_cache()) if scratch else FitSettings.cache
        )
        config = _config({**keys, "path": data}, Path(cache).expanduser())
        config |= {"out": str(place / "model" if place else out), "cache": str(cache)}
        config["budget"] = {"minutes": minutes, **config.get("budget", {})}
        stack.enter_context(_torch_left_alone())
        folder = fit_command(parse(FitSettings, config, "fit")).folder
        return Predictor(folder, owning=scratch)


def _config(keys: Mapping[str, Any], cache: Path) -> dict[str, Any]:
    dataset = {
        key: value for key, value in keys.items() if key in _OF_DATASET | {"path"} and value is not None
    }
    dataset |= {key: _path(dataset[key], cache, "log") for key in PATH_KEYS if key in dataset}
    dataset |= {key: [dataset[key]] for key in _LISTS if isinstance(dataset.get(key), str)}
    if isinstance(joins := dataset.get("joins"), list | tuple):
        dataset["joins"] = [
            {**join, "path": _path(join.get("path"), cache, f"side{number}")}
            if isinstance(join, Mapping)
            else join
            for number, join in enumerate(joins, 1)
        ]
    config = {key: value for key, value in keys.items() if key in _OF_FIT}
    defaults = plain(FitSettings())
    for group in ("trainer", "searcher", "fidelity"):  # as on the command line, a key changes that key alone
        if isinstance(given := config.get(group), Mapping) and "kind" not in given:
            config[group] = defaults[group] | dict(given)
    if isinstance(config.get("searcher"), str):
        config["searcher"] = {"kind": config["searcher"]}
    if multiprocessing.parent_process():  # as under joblib, whose workers cannot always start their own
        config.setdefault("executor", {"kind": "in_process"})
    return config | {"dataset": plain(DatasetSpec()) | dataset}


def _path(data: Any, cache: Path, name: str) -> str:
    """A table becomes a Parquet file in the cache, under its content."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    pyarrow.parquet.write_table(as_table(data), sink := pa.BufferOutputStream())
    content = memoryview(sink.getvalue())
    path = cache.absolute() / "tables" / hashlib.sha256(content).hexdigest()[:24] / f"{name}.parquet"
    if not path.exists():
        write_file(path, content)  # type: ignore[arg-type]
    return str(path)


@contextlib.contextmanager
def _torch_left_alone() -> Iterator[None]:
    threads = torch.get_num_threads()
    try:
        with torch.random.fork_rng([]), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(False)
