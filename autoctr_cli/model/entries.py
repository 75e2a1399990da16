"""A fitted member with its held-out logits: how one is made in a worker, and its file."""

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
from autoctr_cli.formats.label_axis import with_label_axis
from autoctr_cli.learners.base import StoredMember
from autoctr_cli.learners.fitting import Learner
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.model.validation import Validation
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import FOLDS, TrainingData


@dataclass(frozen=True)
class Fitting(Checked):
    """What a member costs, and how its fitting went."""

    cost: Cost
    outcome: Outcome
    note: str
    seconds_needed: float | None  # if lack of time cut it short
    own_seconds: float  # without its folds


@dataclass(frozen=True)
class LibraryEntry:
    """A member, with what choosing it takes."""

    stored: StoredMember
    logits: np.ndarray  # [rows, its labels] from `Validation.levelled`; no rows if halving stopped it
    fitting: Fitting

    def save(self, path: Path) -> None:
        arrays = {
            "logits": np.ascontiguousarray(self.logits),
            "weights": np.frombuffer(self.stored.weights, np.uint8),
        }
        about = {"kind": self.stored.kind, "settings": self.stored.settings, "fitting": plain(self.fitting)}
        about |= formats.LIBRARY_ENTRY.stamped({"sha256": _digest(arrays)})
        write_file(path, safetensors.numpy.save(arrays, {"autoctr": json.dumps(about)}))

    @classmethod
    def load(cls, path: Path) -> "LibraryEntry":
        try:
            with safetensors.safe_open(path, "numpy") as file:
                about = formats.LIBRARY_ENTRY.upgraded(json.loads(file.metadata()["autoctr"]), path)
                arrays = {name: file.get_tensor(name) for name in ("logits", "weights")}
            if about["sha256"] == _digest(arrays):
                stored = StoredMember(about["kind"], about["settings"], arrays["weights"].tobytes())
                logits = with_label_axis(arrays["logits"])
                return cls(stored, logits, parse(Fitting, about["fitting"], str(path)))
        except (OSError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
            pass
        raise UserError(f"{path} is missing or damaged.")

    def without_weights(self) -> "LibraryEntry":
        return replace(self, stored=replace(self.stored, weights=b""))


def fit_entry(
    learner: Learner,
    data: TrainingData,
    folded: bool,
    hardware: Hardware,
    seed: int,
    until: float,
    least: float,
) -> LibraryEntry:
    """By `until` on the wall clock, but in no fewer than `least` seconds. It never reads the test rows.

    The member learns from all of `data`. One more for each fold only predicts that fold.
    """
    started, validation = time.time(), Validation(data, folded)
    # A part of the time is kept for the last validation.
    seconds = max(0.85 * (until - started), least) / (1 + FOLDS * folded)
    fitted, ((_, valid), *folds) = learner(data, hardware, seed, seconds), validation.parts
    own_seconds = time.time() - started
    own = fitted.valid_logits is not None and len(fitted.valid_logits) == len(valid) == len(valid.all_labels)
    parts = [fitted.logits(valid, hardware) if own else fitted.predict(valid, hardware)]
    for fold, (_, held) in enumerate(() if fitted.stopped else folds):
        parts.append(learner(replace(data, fold=fold), hardware, seed, seconds).predict(held, hardware))
    label, cost = fitted.member.label, fitted.member.cost
    logits = parts[0][:0].astype(np.float32) if fitted.stopped else validation.levelled(parts, label)
    if not np.isfinite(logits).all():
        raise ValueError("it predicts NaN or infinity on held-out rows")
    judged, predicted = valid.for_member(parts[0], label)
    scores = judged.logloss(predicted), judged.auc(predicted)
    spent = fitted.rows_seen, time.time() - started
    outcome = Outcome("ok", *scores, cost.macs, cost.params, *spent, None, fitted.rungs, fitted.stopped)
    return LibraryEntry(
        fitted.member.dump(), logits, Fitting(cost, outcome, fitted.note, fitted.seconds_needed, own_seconds)
    )


def _digest(arrays: dict[str, Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.data)
    return digest.hexdigest()
