"""An entry of a member library: a fitted member with its held-out logits, how one is made, and its file."""

import hashlib
import json
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from autoctr_cli import formats
from autoctr_cli.core.checked import Checked, parse, plain
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_file
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.formats.label_axis import with_label_axis
from autoctr_cli.learners.base import FittedMember, StoredMember
from autoctr_cli.learners.fitting.base import Learner
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import FOLDS, TrainingData

_FITTING_SHARE = 0.85  # of the time until a deadline; the rest is for scoring the held-out rows


@dataclass(frozen=True)
class TrainingReport(Checked):
    """What a member costs to score, and how its training went."""

    cost: Cost
    outcome: Outcome
    note: str  # for the user: how it was tuned, and what lack of time cost it
    seconds_needed: float | None  # if lack of time cut it short, about how long it would take in full
    own_seconds: float  # of its own training, without that of the folds
    # Whether it had hashed or pretrained embeddings. Its logits then guide a search, but it has no weights,
    # and has to be trained again before a model can hold it.
    is_provisional: bool = False
    still_improving: bool = False  # as in `FittedMember`


@dataclass(frozen=True)
class LibraryEntry:
    """A fitted member, with all that is needed to decide whether a blend should have it.

    Example::

        entry = fit_entry(LinearLearner(), data, hardware, seed=0, seconds=30)
        entry.save(folder / "linear-0.safetensors")
    """

    stored: StoredMember
    logits: np.ndarray  # [held-out rows, its labels], from `Validation.centred`; no rows if it was pruned
    report: TrainingReport

    def save(self, path: Path) -> None:
        """Write the entry as one safetensors file, which holds its own checksum."""
        arrays = {
            "logits": np.ascontiguousarray(self.logits),
            "weights": np.frombuffer(self.stored.weights, np.uint8),
        }
        about = {"kind": self.stored.kind, "settings": self.stored.settings, "fitting": plain(self.report)}
        about |= formats.LIBRARY_ENTRY.stamped({"sha256": _digest(arrays)})
        write_file(path, safetensors.numpy.save(arrays, {"autoctr": json.dumps(about)}))

    @classmethod
    def load(cls, path: Path) -> "LibraryEntry":
        """Read an entry, or raise a `UserError` if its file is missing or damaged."""
        try:
            with safetensors.safe_open(path, "numpy") as file:
                about = formats.LIBRARY_ENTRY.upgraded(json.loads(file.metadata()["autoctr"]), path)
                arrays = {name: file.get_tensor(name) for name in ("logits", "weights")}
            if about["sha256"] == _digest(arrays):
                stored = StoredMember(about["kind"], about["settings"], arrays["weights"].tobytes())
                logits = with_label_axis(arrays["logits"])
                return cls(stored, logits, parse(TrainingReport, about["fitting"], str(path)))
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
            pass
        raise UserError(f"{path} is missing or damaged.")

    def without_weights(self) -> "LibraryEntry":
        """Return the entry without its member's weights, which are most of its size."""
        return replace(self, stored=replace(self.stored, weights=b""))


def fit_entry(
    learner: Learner,
    data: TrainingData,
    hardware: Hardware,
    seed: int,
    *,
    until: float = 0.0,
    seconds: float = 0.0,
    folded: bool = False,
) -> LibraryEntry:
    """Fit a member on all of `data`, and score it on the held-out rows. This runs in a worker.

    Args:
        learner: What to fit.
        data: The rows, at the fidelity to train with. The test rows are never read.
        hardware: What to train on.
        seed: The seed of the training.
        until: The moment to be done by, on `time.time()`. That clock also counts the worker's start-up.
        seconds: The time that the learner gets even if `until` is sooner.
        folded: Whether to fit one more member for each fold of the training rows, only to predict that fold.
    """
    learner.prepare(data, hardware)
    started = time.time()
    validation = Validation(data, folded)
    (_, valid), *folds = validation.parts
    fits = 1 + FOLDS if folded else 1
    seconds_per_fit = max(_FITTING_SHARE * (until - started), seconds) / fits
    fitted = learner.fit(data, hardware, seed, seconds_per_fit)
    own_seconds = time.time() - started
    part_logits = [_validation_logits(fitted, valid, hardware)]
    if fitted.stopped:
        logits = part_logits[0][:0].astype(np.float32)
    else:
        for fold, (_, held) in enumerate(folds):
            fitted_on_fold = learner.fit(replace(data, fold=fold), hardware, seed, seconds_per_fit)
            part_logits.append(fitted_on_fold.predict(held, hardware))
        logits = validation.centred(part_logits, fitted.member.label)
    if not np.isfinite(logits).all():
        raise ValueError("it predicts NaN or infinity on held-out rows")
    outcome = outcome_of(fitted, valid, part_logits[0], time.time() - started)
    is_provisional = bool(data.fidelity.hash_size or data.fidelity.warm)
    report = TrainingReport(
        fitted.member.cost,
        outcome,
        fitted.note,
        fitted.seconds_needed,
        own_seconds,
        is_provisional,
        fitted.still_improving,
    )
    entry = LibraryEntry(fitted.member.dump(), logits, report)
    return entry.without_weights() if is_provisional else entry


def outcome_of(fitted: FittedMember, valid: Rows, logits: np.ndarray, seconds: float) -> Outcome:
    """Return the outcome of a fit that took `seconds`, given its `logits` [rows, its labels] on `valid`."""
    judged, predicted = valid.for_member(logits, fitted.member.label)
    return Outcome(
        "ok",
        valid_logloss=judged.logloss(predicted),
        valid_auc=judged.auc(predicted),
        macs=fitted.member.cost.macs,
        params=fitted.member.cost.params,
        rows_seen=fitted.rows_seen,
        seconds=seconds,
        rungs=fitted.rungs,
        stopped=fitted.stopped,
    )


def _validation_logits(fitted: FittedMember, valid: Rows, hardware: Hardware) -> np.ndarray:
    """Return the logits on `valid`. Those of the training serve only if neither had a sample of the rows."""
    from_training = fitted.valid_logits
    if from_training is not None and len(from_training) == len(valid) == len(valid.all_labels):
        return from_training
    return fitted.predict(valid, hardware)


def _digest(arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.data)
    return digest.hexdigest()
