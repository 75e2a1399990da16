"""`autoctr compare models=`: whether a model is better than another on the same labelled rows."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from autoctr_cli.config.commands import CompareSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.report.study_files import write_head_to_head
from autoctr_cli.runs.directory import MODELS, choose_folder, describe, new_run, read_config
from autoctr_cli.studies.head_to_head import HeadToHead, entrants
from autoctr_cli.workflows.new_rows import NewRows, open_rows, score_labelled

log = logging.getLogger(__name__)

T = TypeVar("T")
_EXAMPLE = "autoctr compare models=[runs/old,runs/new] input=FILE"


@dataclass(frozen=True)
class HeadToHeadResult:
    """The models' scores, and where their files are."""

    folder: Path
    found: HeadToHead


def compare_models(settings: CompareSettings) -> HeadToHeadResult:
    if settings.runs:
        raise UserError(
            "Give either runs, to list their stored scores, or models and input, to score new rows. Not both."
        )
    if len(settings.models) < 2 or settings.model:
        raise UserError(f"models: name two or more, as in {_EXAMPLE}\nFor one, use `autoctr evaluate`.")
    if not settings.input:
        raise UserError(f"input is not set. Name labelled rows that no model was trained on: {_EXAMPLE}")
    folder = choose_folder(settings.out, "compare")
    opened = []
    for name in settings.models:
        with _naming(name):
            opened.append(open_rows(replace(settings, model=name), "compare"))
    _agreed("label", settings, [each.model.encoder.dialect.label for each in opened])
    weight = _agreed("weight", settings, [each.model.encoder.weight for each in opened])
    impressions = _agreed("impressions", settings, [each.model.encoder.impressions for each in opened])
    settings = replace(settings, dataset=replace(settings.dataset, impressions=impressions))
    scored = []
    for name, each in zip(settings.models, opened, strict=True):
        with _naming(name):
            scored.append(score_labelled(settings, each)[0])
        if not np.array_equal(scored[-1].rows.labels, scored[0].rows.labels):
            raise UserError(
                f"{settings.models[0]} and {name} read different labels from {settings.input}. "
                "Give a file with a header, and set dataset.separator."
            )
    # All are judged alike, by the weights, times and users of the first model that knows of them.
    grouped = replace(
        scored[0].rows,
        all_weights=_first(each.rows.all_weights for each in scored),
        all_times=_first(each.rows.all_times for each in scored),
        all_users=_first(each.groups for each in scored),
    )
    users = _first(each.rows.all_users for each in scored if each.keys.user)
    rows = grouped if users is None else replace(grouped, all_users=users)
    models = entrants(settings.models, [each.logits for each in scored], rows, grouped)
    group = _first(each.group for each in scored)
    columns = None if rows.weights is None else weight, group, _first(s.keys.user for s in scored) or group
    label = scored[0].outcomes.labels[scored[0].label]
    found = HeadToHead(str(settings.input), label or "", rows.counts()[0], rows.click_rate, *columns, models)
    for warning in (warnings := [warning for each in opened for warning in _seen(each)]):
        log.warning(warning)
    with new_run(folder):
        describe(folder, "compare", plain(settings), {"caveats": warnings})
        write_head_to_head(folder, found)
    return HeadToHeadResult(folder, found)


@contextlib.contextmanager
def _naming(model: str) -> Iterator[None]:
    """The models may read different columns, so an error says whose it is."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Scoring {model}: {error}") from None


def _agreed(key: str, settings: CompareSettings, learnt: list[str | None]) -> str | None:
    """The column that `dataset.KEY` names, or else the only one that the models were trained with."""
    if asked := getattr(settings.dataset, key):
        return asked
    if len({*filter(None, learnt)}) > 1:
        each = ", ".join(f"{m} has {name!r}" for m, name in zip(settings.models, learnt, strict=True) if name)
        plural = key.removesuffix("s") + "s"
        raise UserError(
            f"The models' {plural} differ: {each}. Say which to judge them by: dataset.{key}=NAME."
        )
    return _first(learnt)


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)


def _seen(new: NewRows) -> Iterator[str]:
    """A warning if the input is where the model's training or validation rows were."""
    try:
        spec = read_config(new.source, *MODELS)["dataset"]
        paths = {key: spec.get(key) for key in ("path", "valid_path", "test_path")}
        files = {key: {f.resolve() for f in find_files(path, key)} for key, path in paths.items() if path}
    except UserError:  # a model needs neither its config nor its data
        return
    seen = (files.get("path", set()) | files.get("valid_path", set())) - files.get("test_path", set())
    if found := [path for path in new.inputs if path.resolve() in seen]:
        yield f"{new.source} was fitted on {found[0]}. Rows that it has seen flatter it."
