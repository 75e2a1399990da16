"""A trained baseline's scores, and their files in a run directory."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors.numpy

from autoctr_cli import formats
from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_file
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.formats.label_axis import with_label_axis
from autoctr_cli.store.arrays import Store

log = logging.getLogger(__name__)

_SUMMARY, _LOGITS = "baselines.json", "baseline-logits.safetensors"


@dataclass(frozen=True)
class Scores(Checked):
    """A model's line in the table of scores."""

    valid: Metrics
    test: Metrics
    macs: int | None  # CatBoost's are not counted
    note: str  # how it was tuned, and what lack of time cost it
    cut_short: bool = False  # whether it lacked the time to finish
    minutes_needed: int | None = None  # if it was cut short, about the budget under which it would not be
    labels: dict[str, "Scores"] = field(default_factory=dict)  # if multi-label; the rest is the main label's

    def of_label(self, name: str | None) -> "Scores":
        return self if name is None else self.labels[name]


@dataclass(frozen=True)
class Baseline:
    """A fitted baseline's scores, and the test logits that a verdict pairs with."""

    scores: Scores
    test_logits: np.ndarray  # [test rows, labels]


@dataclass(frozen=True)
class Baselines:
    """The baselines of one run."""

    trained: dict[str, Baseline]
    left_out: dict[str, str]  # name to reason

    def of_label(self, label: int, test: Rows) -> "Baselines":
        """Return the baselines of one label, with logits [rows, 1] of the `test` rows where it is known."""
        name = test.label_specs[label].name if test.is_multi_label else None
        known = test.known(label)
        trained = {
            key: Baseline(baseline.scores.of_label(name), baseline.test_logits[known, label : label + 1])
            for key, baseline in self.trained.items()
        }
        return Baselines(trained, self.left_out)


@dataclass(frozen=True)
class BaselineScores(Checked):
    """The content of baselines.json."""

    fingerprint: str = ""
    baselines: Mapping[str, Scores] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)

    def of_label(self, name: str | None) -> "BaselineScores":
        return replace(self, baselines={key: each.of_label(name) for key, each in self.baselines.items()})

    @classmethod
    def read(cls, folder: Path) -> "BaselineScores":
        return formats.BASELINES.load(cls, folder / _SUMMARY) if (folder / _SUMMARY).exists() else cls()


def save_baselines(folder: Path, baselines: Baselines, store: Store) -> None:
    logits = {name: baseline.test_logits for name, baseline in baselines.trained.items()}
    write_file(folder / _LOGITS, safetensors.numpy.save(logits))
    scores = {name: baseline.scores for name, baseline in baselines.trained.items()}
    summary = BaselineScores(store.summary.fingerprint, scores, baselines.left_out)
    formats.BASELINES.write(folder / _SUMMARY, plain(summary))


def load_scores(folder: Path) -> BaselineScores:
    return formats.BASELINES.load(BaselineScores, folder / _SUMMARY)


def load_baselines(folder: Path, store: Store) -> Baselines:
    """Load baselines that were trained on the rows of `store`."""
    summary = load_scores(folder)
    if summary.fingerprint.partition("-d")[2] != store.summary.fingerprint.partition("-d")[2]:
        log.warning(
            "The baselines of %s had other derived features than this model, such as no memory.", folder
        )
    try:
        logits = safetensors.numpy.load((folder / _LOGITS).read_bytes())
        trained = {
            name: Baseline(scores, with_label_axis(logits[name]))
            for name, scores in summary.baselines.items()
        }
    except (FileNotFoundError, KeyError, safetensors.SafetensorError):
        raise UserError(f"{folder / _LOGITS} is missing or damaged. Run `autoctr baselines` again.") from None
    return Baselines(trained, summary.left_out)
