"""Decide how a log is split: by the column that says when each row happened, or else at random.

A random split lets a model learn from the future of its test rows, so its scores do not hold in use. A split
by the wrong date only looks safe. Where the log does not show which is right, the user has to say.
"""

import shlex
from dataclasses import replace

import numpy as np

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.schema.candidates import check_list_columns
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.data.schema.time_candidates import Candidate, find_candidates

_SHOWN_COLUMNS = 8  # in an error message
_NEARLY_ALL = 0.98  # the share of the rows in which two columns must agree to count as one time
_HOUR_SECONDS = 3600
_DATE_GAP_SECONDS = 38 * _HOUR_SECONDS  # the most between an instant and its date in any time zone


def with_split_decided(spec: DatasetSpec) -> DatasetSpec:
    """Return the spec with `split` set to `time` or `random`, and `time` set to the column to split by.

    A run stores the result, so it is continued with the same split whatever a later release would infer.
    `auto` stays only where both held-out splits have files of their own, so that there is nothing to decide.
    If the event time is unclear, a `UserError` lists the candidates.
    """
    if spec.splits_by_time:
        return replace(spec, split="time")
    if not spec.infers_time:
        return spec
    candidates = []
    if not spec.generate:
        files = dataset_files(spec)
        check_list_columns(files["path"][0], spec.dialect)  # or a missing header would seem an unclear time
        candidates = find_candidates(Log(spec, files))
    likely = _without_repeats([candidate for candidate in candidates if candidate.doubt is None])
    if len(likely) == 1:
        return replace(spec, split="time", time=likely[0].name)
    if candidates:
        raise UserError(_unclear(spec, likely or candidates))
    if spec.split == "time":
        raise UserError(
            f"dataset.split=time, but no column of {spec.path or 'the demo data'} holds times that differ. "
            "Name the one that says when each row happened with dataset.time=COLUMN, or leave the key out."
        )
    return replace(spec, split="random")


def _without_repeats(candidates: list[Candidate]) -> list[Candidate]:
    """Leave out each column that only repeats the time of a finer one, as `date` does beside `timestamp`."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=_distinct_times, reverse=True):
        if not any(_repeats(candidate, finer) for finer in kept):
            kept.append(candidate)
    return kept


def _distinct_times(candidate: Candidate) -> int:
    return 0 if candidate.seconds is None else len(np.unique(candidate.seconds))


def _repeats(candidate: Candidate, finer: Candidate) -> bool:
    """Return whether `candidate` holds the times of `finer`, perhaps cut to the hour or the day."""
    if candidate.seconds is None or finer.seconds is None:
        return False
    gaps = np.abs(finer.seconds - candidate.seconds)
    is_rounded = (candidate.seconds % _HOUR_SECONDS == 0) & (gaps <= _DATE_GAP_SECONDS)
    is_coarser = _distinct_times(candidate) < _distinct_times(finer)
    is_same = np.mean(gaps < 1) > _NEARLY_ALL  # to within a second
    return bool(is_same or (is_coarser and np.mean(is_rounded) > _NEARLY_ALL))


def _unclear(spec: DatasetSpec, candidates: list[Candidate]) -> str:
    """Return the message that asks the user to name the event time, with the doubt about each candidate."""
    shown = candidates[:_SHOWN_COLUMNS]
    if shown[0].doubt:
        reasons = " ".join(f"Column {candidate.name!r} {candidate.doubt}." for candidate in shown)
    else:
        reasons = f"It could be {' or '.join(repr(candidate.name) for candidate in shown)}."
    key = shlex.quote(f"dataset.time={shown[0].name}") if len(candidates) == 1 else "dataset.time=COLUMN"
    return (
        f"It is unclear which column of {spec.path} says when each row happened. {reasons} "
        f"To test the model on the latest rows, name that column with {key}. "
        "If the log has none, set dataset.split=random."
    )
