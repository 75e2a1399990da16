"""Go on from a model's weights over fresh rows, and judge the result on the newest of them."""

import logging
import math
from dataclasses import dataclass, field, replace

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.core.progress import Status
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.data.features.encoder import Encoder
from autoctr_cli.data.features.growth import with_new_values
from autoctr_cli.data.features.rows import Rows
from autoctr_cli.ensemble.calibration import lasting_calibration
from autoctr_cli.ensemble.model import Model
from autoctr_cli.evaluation.drift import find_drift
from autoctr_cli.evaluation.intervals import PairedInterval, paired_interval
from autoctr_cli.model.hardware import Hardware
from autoctr_cli.updating.fresh_rows import CALIBRATE, LEARN, SCORE, FreshRows, part, split
from autoctr_cli.updating.members import count_further, train_further, unchanged, with_new_rows

log = logging.getLogger(__name__)

_LEAST_ROWS = 100


@dataclass(frozen=True)
class Comparison:
    """Both models on the newest rows, which neither had learnt from."""

    rows: int
    old: Metrics
    new: Metrics
    interval: PairedInterval  # of the new one's logloss minus the old one's
    # Of several labels, those that have both classes among these rows. The rest is of the first of them.
    labels: dict[str, "Comparison"] = field(default_factory=dict)


@dataclass(frozen=True)
class Updater:
    """`least` and `most` are how often a new value must occur, and how many values a column may have."""

    old: Model
    fresh: FreshRows
    hardware: Hardware  # for training
    seed: int
    least: int
    most: int

    def train(self, encoder: Encoder, outline: Rows, refit: bool) -> tuple[Model, Comparison]:
        """`encoder` is the model's, with newer side tables. With `refit`, it ends on the held-out rows."""
        parts, scoring = split(outline, self.seed), replace(self.hardware, bf16=False)
        _check(outline, parts)
        grown = with_new_values(encoder, self.fresh.chunks(encoder), self.least, self.most)
        model = self._carried(grown)
        as_given = replace(outline, features=self.fresh.encoded(grown, parts == LEARN))
        # Non-clicks are weighed as the model's own log kept them.
        kept = self.old.negative_rate / self.fresh.outcomes.negative_rate
        rows = as_given
        if kept != 1:
            weights = np.where(outline.labels, 1, kept) * outline.given_weights
            rows = replace(as_given, all_weights=weights.astype(np.float32))
        learnt, calibrating, scored = (
            part(rows, parts == LEARN),
            part(rows, parts == CALIBRATE),
            part(as_given, parts == SCORE),
        )
        self._learn(model, learnt)
        _recalibrate(model, learnt, calibrating, scoring)
        as_before = replace(scored, features=self.fresh.encoded(self.old.encoder))
        old, new = (
            each.predict(lambda encoded, by=by: by.logits(encoded, scoring)) + math.log(kept)  # type: ignore[misc]
            for each, by in ((as_before, self.old), (scored, model))
        )
        comparison = _compared(scored, old, new)
        if refit:
            self._learn(model, part(rows, parts != LEARN))
        else:
            for member in model.members:
                count_further(member, part(rows, parts != LEARN))
        return model, comparison

    def _carried(self, grown: Encoder) -> Model:
        old = self.old
        members = [
            with_new_rows(each, old.encoder, grown, old.types).dump()
            if each.core in old.networks
            else unchanged(each, old.encoder, grown)
            for each in old.members
        ]
        return old.with_members(grown, members)

    def _learn(self, model: Model, rows: Rows) -> None:
        for number, member in enumerate(model.members):
            Status("Training on the new rows", number, len(model.members), None, math.inf).report()
            if member.core in model.networks:
                train_further(
                    member, rows, self.hardware, derive_seed(self.seed, "update", number, len(rows))
                )
            count_further(member, rows)


def _recalibrate(model: Model, learnt: Rows, held: Rows, hardware: Hardware) -> None:
    """A label that lacks a class in either part keeps its calibration."""
    blends = held.by_label(held.predict(lambda encoded: model.blend(encoded, hardware)), conditional=True)
    for label, (earlier, (rows, logits)) in enumerate(
        zip(learnt.each_label(conditional=True), blends, strict=True)
    ):
        if earlier.has_both_classes and rows.has_both_classes:
            before = model.calibrations[label]
            more = lasting_calibration(rows, before.apply(logits), find_drift(earlier, rows))
            model.calibrations[label] = more.after(before)


def _compared(scored: Rows, old: np.ndarray, new: np.ndarray) -> Comparison:
    names = [label.name for label in scored.several] or [""]
    found = {
        name: Comparison(
            rows.counts()[0], rows.score(before), rows.score(now), paired_interval(rows, now, before)
        )
        for name, (rows, before), (_, now) in zip(
            names, scored.by_label(old), scored.by_label(new), strict=True
        )
        if rows.has_both_classes
    }
    for name in (name for name in names if name not in found):
        log.warning("The newest rows lack a class of %r, so the models are not compared on it.", name)
    return replace(next(iter(found.values())), labels=found if scored.several else {})


def _check(rows: Rows, parts: np.ndarray) -> None:
    """Of several labels, one with both classes in each part will do."""
    labels = zip(*(part(rows, parts == each).each_label() for each in (LEARN, CALIBRATE, SCORE)), strict=True)
    if len(rows) < _LEAST_ROWS or not any(all(own.has_both_classes for own in each) for each in labels):
        count, clicks = rows.of_label(0).counts()
        raise UserError(
            f"input: {count:,} new rows with {clicks:,} clicks are too few "
            f"to train on. It takes {_LEAST_ROWS}, with both classes among the newest. Give more, or add "
            "train=false."
        )
