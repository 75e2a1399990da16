"""`autoctr compare models=`: whether a model is better than another on the same labelled rows."""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from autoctr_cli.config.commands import CompareSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.paths import find_files
from autoctr_cli.report.study_files import write_head_to_head
from autoctr_cli.runs.directory import (
    MODEL_COMMANDS,
    choose_folder,
    new_run,
    read_config,
    write_manifest_and_config,
)
from autoctr_cli.studies.head_to_head import HeadToHead, entrants
from autoctr_cli.workflows.labelled_rows import LabelledRows, score_labelled
from autoctr_cli.workflows.new_rows import NewRows, open_rows

log = logging.getLogger(__name__)

T = TypeVar("T")
_EXAMPLE = "autoctr compare models=[runs/old,runs/new] input=FILE"


@dataclass(frozen=True)
class HeadToHeadResult:
    """The models' scores on the same rows, and the run directory that has them."""

    folder: Path
    comparison: HeadToHead


def compare_models(settings: CompareSettings) -> HeadToHeadResult:
    """Score the input with each of `settings.models`, and test every later model against the first."""
    _check_keys(settings)
    folder = choose_folder(settings.out, "compare")
    opened = _open_models(settings)

    encoders = [new_rows.model.encoder for new_rows in opened]
    _agreed_column("label", settings, [encoder.dialect.label for encoder in encoders])
    weight = _agreed_column("weight", settings, [encoder.weight for encoder in encoders])
    impressions = _agreed_column("impressions", settings, [encoder.impressions for encoder in encoders])
    # Every model must cut aggregated rows into the same parts, even one that was not fitted on such rows.
    settings = replace(settings, dataset=replace(settings.dataset, impressions=impressions))

    comparison = _head_to_head(settings, _score_models(settings, opened), weight)
    warnings = [warning for new_rows in opened for warning in _seen_rows_warnings(new_rows)]
    for warning in warnings:
        log.warning(warning)

    with new_run(folder):
        write_manifest_and_config(folder, "compare", plain(settings), facts={"caveats": warnings})
        write_head_to_head(folder, comparison)
    return HeadToHeadResult(folder, comparison)


def _check_keys(settings: CompareSettings) -> None:
    """Refuse anything but two or more models and an input."""
    if settings.runs:
        raise UserError(
            "Give either runs, to list their stored scores, or models and input, to score new rows. Not both."
        )
    if len(settings.models) < 2 or settings.model:
        raise UserError(f"models: name two or more, as in {_EXAMPLE}\nFor one, use `autoctr evaluate`.")
    if not settings.input:
        raise UserError(f"input is not set. Name labelled rows that no model was trained on: {_EXAMPLE}")


def _open_models(settings: CompareSettings) -> list[NewRows]:
    """Load each model, and prepare to read the input for it."""
    opened = []
    for name in settings.models:
        with _errors_naming(name):
            opened.append(open_rows(replace(settings, model=name), "compare"))
    return opened


def _agreed_column(key: str, settings: CompareSettings, trained_with: list[str | None]) -> str | None:
    """Return the column that `dataset.KEY` names, or else the one that the models were fitted with, if any.

    `trained_with` has each model's column, or None for a model that had none. Different columns are refused.
    """
    asked = getattr(settings.dataset, key)
    if asked:
        return asked
    if len(set(filter(None, trained_with))) > 1:
        pairs = zip(settings.models, trained_with, strict=True)
        listing = ", ".join(f"{model} has {column!r}" for model, column in pairs if column)
        plural = key.removesuffix("s") + "s"
        raise UserError(
            f"The models' {plural} differ: {listing}. Say which to judge them by: dataset.{key}=NAME."
        )
    return _first_known(trained_with)


def _score_models(settings: CompareSettings, opened: list[NewRows]) -> list[LabelledRows]:
    """Return each model's logits for the first label that is scored, and check that the labels agree."""
    scored = []
    for name, new_rows in zip(settings.models, opened, strict=True):
        with _errors_naming(name):
            labelled = score_labelled(settings, new_rows)[0]
        scored.append(labelled)
        if not np.array_equal(labelled.rows.labels, scored[0].rows.labels):
            raise UserError(
                f"{settings.models[0]} and {name} read different labels from {settings.input}. "
                "Give a file with a header, and set dataset.separator."
            )
    return scored


def _head_to_head(settings: CompareSettings, scored: list[LabelledRows], weight: str | None) -> HeadToHead:
    """Return each model's metrics, and the confidence interval of its difference from the first model.

    All are judged alike, by the weights, requests, times, users and groups of the first model that has them.
    """
    first = scored[0]
    requests = _first_known(labelled.rows.features.requests for labelled in scored)
    # GAUC takes the groups for users. So do the intervals, unless some model knows the real users.
    rows_by_group = replace(
        first.rows,
        features=first.rows.features._replace(requests=requests),
        all_weights=_first_known(labelled.rows.all_weights for labelled in scored),
        all_times=_first_known(labelled.rows.all_times for labelled in scored),
        all_users=_first_known(labelled.groups for labelled in scored),
    )
    users = _first_known(labelled.rows.all_users for labelled in scored if labelled.keys.user)
    rows = rows_by_group if users is None else replace(rows_by_group, all_users=users)
    group = _first_known(labelled.group for labelled in scored)
    row_count, _ = rows.counts()
    logits = [labelled.logits for labelled in scored]
    relevance = [labelled.relevance for labelled in scored]
    return HeadToHead(
        input=str(settings.input),
        label=first.outcomes.labels[first.label] or "",
        rows=row_count,
        click_rate=rows.click_rate,
        weight=None if rows.weights is None else weight,
        group=group,
        user=_first_known(labelled.keys.user for labelled in scored) or group,
        models=entrants(settings.models, logits, relevance, rows, rows_by_group),
    )


def _seen_rows_warnings(new_rows: NewRows) -> Iterator[str]:
    """Yield a warning if the input has a file from which the model took training or validation rows."""
    try:
        dataset = read_config(new_rows.source, *MODEL_COMMANDS)["dataset"]
        train, valid, test = (_files_of(dataset, key) for key in ("path", "valid_path", "test_path"))
    except UserError:  # a model works without its config and its training files
        return
    fitted_on = (train | valid) - test
    seen_inputs = [path for path in new_rows.inputs if path.resolve() in fitted_on]
    if seen_inputs:
        yield f"{new_rows.source} was fitted on {seen_inputs[0]}, so its scores are too optimistic."


def _files_of(dataset: dict[str, Any], key: str) -> set[Path]:
    """Return the real paths of the files that a key of a stored `dataset` group names."""
    pattern = dataset.get(key)
    return {path.resolve() for path in find_files(pattern, key)} if pattern else set()


@contextlib.contextmanager
def _errors_naming(model: str) -> Iterator[None]:
    """Put the model's name before a `UserError`, since the models may need different columns."""
    try:
        yield
    except UserError as error:
        raise UserError(f"Scoring {model}: {error}") from None


def _first_known(values: Iterable[T | None]) -> T | None:
    """Return the first value that is not None, or None if there is no such value."""
    return next((value for value in values if value is not None), None)
