"""A trained baseline's scores, and their files in a run directory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors.numpy

from autoctr_cli.core.checked import Checked, parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import read_document, replacing, write_document
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.data.features.encoder import Encoded
from autoctr_cli.data.store.arrays import Store
from autoctr_cli.data.store.cache import same_rows
from autoctr_cli.ensemble.calibration import calibrate
from autoctr_cli.training.loop import predict_rows

FORMAT = 1
_SUMMARY, _LOGITS = "baselines.json", "baseline-logits.safetensors"


@dataclass(frozen=True)
class Scores(Checked):
    valid: Metrics
    test: Metrics
    macs: int | None  # trees compare and do not multiply
    note: str  # how it was tuned, and what lack of time cost it


@dataclass(frozen=True)
class Baseline:
    scores: Scores
    test_logits: np.ndarray


@dataclass(frozen=True)
class Baselines:
    trained: dict[str, Baseline]
    left_out: dict[str, str]  # name to reason


def assess(store: Store, predict: Callable[[Encoded], np.ndarray], macs: int | None, note: str) -> Baseline:
    """Calibrate a finished baseline as a searched model is, and only then read the test rows."""
    valid, test = store.rows("valid"), store.rows("test")
    valid_logits = predict_rows(predict, valid)
    calibration = calibrate(valid.labels, valid_logits, valid.weights)
    test_logits = calibration.apply(predict_rows(predict, test)).astype(np.float32)
    metrics = valid.score(calibration.apply(valid_logits)), test.score(test_logits)
    return Baseline(Scores(*metrics, macs, note), test_logits)


def rows_note(used: int, store: Store) -> str:
    rows = store.summary.splits["train"].rows
    return f", on {used:,} of {rows:,} training rows for lack of time" if used < rows else ""


@dataclass(frozen=True)
class _Summary(Checked):
    fingerprint: str
    baselines: Mapping[str, Scores]
    left_out: dict[str, str]


def save_baselines(folder: Path, baselines: Baselines, store: Store) -> None:
    with replacing(folder / _LOGITS) as file:
        file.write(safetensors.numpy.save({name: b.test_logits for name, b in baselines.trained.items()}))
    scores = {name: baseline.scores for name, baseline in baselines.trained.items()}
    write_document(
        folder / _SUMMARY, FORMAT, plain(_Summary(store.summary.fingerprint, scores, baselines.left_out))
    )


def load_baselines(folder: Path, store: Store) -> Baselines:
    summary = parse(_Summary, read_document(folder / _SUMMARY, FORMAT), str(folder / _SUMMARY))
    if not same_rows(summary.fingerprint, store.summary.fingerprint):
        raise UserError(
            f"baselines: {folder} was trained on other data. Use baselines=auto to train them here."
        )
    try:
        logits = safetensors.numpy.load((folder / _LOGITS).read_bytes())
        trained = {name: Baseline(scores, logits[name]) for name, scores in summary.baselines.items()}
    except (FileNotFoundError, KeyError, safetensors.SafetensorError):
        raise UserError(f"{folder / _LOGITS} is missing or damaged. Run `autoctr baselines` again.") from None
    return Baselines(trained, summary.left_out)
