"""Go on from a model's weights over fresh rows, and judge the result on the newest of them."""

import functools
import logging
import math
from dataclasses import dataclass, field, replace

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.metrics import Metrics
from autoctr_cli.core.progress import Status
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.evaluation.drift import find_drift
from autoctr_cli.evaluation.intervals import PairedInterval, paired_interval
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.growth import with_new_values
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.calibration import lasting_calibration
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.fresh_rows import CALIBRATE, LEARN, SCORE, FreshRows, part, split
from autoctr_cli.model.updating.members import count_further, train_further, unchanged, with_new_rows
from autoctr_cli.nn.hardware import Hardware

log = logging.getLogger(__name__)

_LEAST_ROWS = 100
_LEAST_TRAFFIC = 50  # of those, the new impressions
_LEAST_OF_A_CLASS = 10  # to calibrate on. With fewer, chance can turn the scale negative and reverse rankings


@dataclass(frozen=True)
class Comparison:
    """Both models on the newest rows, which neither had learnt from."""

    rows: int
    old: Metrics
    new: Metrics
    interval: PairedInterval  # of the new one's logloss minus the old one's
    # A multi-label model's labels that have both classes among these rows. The fields above are the first's.
    labels: dict[str, "Comparison"] = field(default_factory=dict)


@dataclass(frozen=True)
class Updater:
    """Makes the next model from the old one and the fresh rows."""

    old: Model
    fresh: FreshRows
    hardware: Hardware  # for training
    seed: int
    min_count: int  # how often a new value must occur to get an embedding
    max_values: int  # of one column

    def train(
        self, encoder: Encoder, outline: Rows, traffic: np.ndarray, refit: bool
    ) -> tuple[Model, Comparison]:
        """Return the new model, and how it compares with the old one.

        `encoder` is the old model's, with newer side tables. With `refit`, the new model also learns from the
        held-out rows once they are scored.

        `traffic` masks the rows that are a fair sample of new impressions. The others, such as late clicks,
        are learnt from, but take no part in the calibration or the verdict.
        """
        scoring = replace(self.hardware, bf16=False)
        parts = np.full(len(outline), LEARN, np.uint8)
        parts[traffic] = split(part(outline, traffic), self.seed)
        _check(outline, parts, traffic)
        grown = with_new_values(encoder, self.fresh.chunks(encoder), self.min_count, self.max_values)
        model = self._carried(grown)
        as_given = replace(outline, features=self.fresh.encoded(grown, parts == LEARN))
        rows = self._reweighed(as_given)
        for_training = self._with_outages(rows, grown)
        self._learn(model, part(for_training, parts == LEARN))
        _recalibrate(model, part(rows, traffic & (parts == LEARN)), part(rows, parts == CALIBRATE), scoring)

        scored = part(as_given, parts == SCORE)
        as_before = replace(scored, features=self.fresh.encoded(self.old.encoder))
        shift = math.log(self._kept_share)
        old_logits = as_before.predict(lambda encoded: self.old.logits(encoded, scoring)) + shift
        new_logits = scored.predict(lambda encoded: model.logits(encoded, scoring)) + shift
        comparison = _compared(scored, old_logits, new_logits)

        held_out = part(for_training, parts != LEARN)
        if refit:
            self._learn(model, held_out)
        else:
            self._count(model, held_out)
        return model, comparison

    def count_only(self, encoder: Encoder, outline: Rows) -> Model:
        """Return the model with these rows in its members' counts, and with its weights as they were."""
        model = self.old.with_members(encoder, [member.dump() for member in self.old.members])
        self._count(model, self._reweighed(replace(outline, features=self.fresh.encoded(encoder))))
        return model

    @property
    def _kept_share(self) -> float:
        """The share of these rows' non-clicks that the model's own log would have kept."""
        return self.old.negative_rate / self.fresh.outcomes.negative_rate

    def _with_outages(self, rows: Rows, encoder: Encoder) -> Rows:
        """Show some rows an unfed memory, or training on them would undo what the fit learnt of that."""
        if not (self.old.memory and self.old.memory.design.stale_share):
            return rows
        return replace(rows, features=self.fresh.encoded(encoder, outages=True))

    def _reweighed(self, rows: Rows) -> Rows:
        """Weigh each row by the share of it that is new, and non-clicks as the model's own log kept them."""
        factors = self._new_shares.max((1, 2))
        if self._kept_share != 1:
            factors = factors * np.where(rows.clicks, 1, self._kept_share)
        if (factors == 1).all():
            return rows
        return replace(rows, all_weights=(factors * rows.given_weights).astype(np.float32))

    @functools.cached_property
    def _new_shares(self) -> np.ndarray:
        """The shares of each row that are newly shown and newly clicked, as [rows, labels, 2]."""
        admission = self.fresh.admission
        return _ratio(np.stack(admission.gains, 2), admission.given[..., None])

    def _carried(self, grown: Encoder) -> Model:
        """Return a copy of the old model that has room for the new values."""
        old = self.old
        members = [
            with_new_rows(member, old.encoder, grown, old.types).dump()
            if member.core in old.networks
            else unchanged(member, old.encoder, grown)
            for member in old.members
        ]
        return old.with_members(grown, members)

    def _learn(self, model: Model, rows: Rows) -> None:
        for number, member in enumerate(model.members):
            Status("Training on the new rows", number, len(model.members), None, math.inf).report()
            if member.core in model.networks:
                train_further(
                    member, rows, self.hardware, derive_seed(self.seed, "update", number, len(rows))
                )
        self._count(model, rows)

    def _count(self, model: Model, rows: Rows) -> None:
        # The rows' weights already have the greatest of each one's shares.
        shares = _ratio(self._new_shares, self._new_shares.max((1, 2), keepdims=True))
        for member in model.members:
            count_further(member, rows, shares)


def _ratio(amounts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return np.divide(amounts, totals, out=np.zeros_like(amounts), where=totals > 0)


def _recalibrate(model: Model, learnt: Rows, held: Rows, hardware: Hardware) -> None:
    """A label keeps its calibration if the learnt rows lack a class, or the held rows have few of one."""
    blends = held.by_label(held.predict(lambda encoded: model.blend(encoded, hardware)), conditional=True)
    for label, (earlier, (rows, logits)) in enumerate(
        zip(learnt.each_label(conditional=True), blends, strict=True)
    ):
        if earlier.has_both_classes and _has_enough_of_each_class(rows):
            before = model.calibrations[label]
            more = lasting_calibration(rows, before.apply(logits), find_drift(earlier, rows))
            model.calibrations[label] = more.after(before)


def _has_enough_of_each_class(rows: Rows) -> bool:
    impressions = np.bincount(rows.clicks, rows.impressions, minlength=2)
    return rows.has_both_classes and impressions.min() >= _LEAST_OF_A_CLASS


def _compared(scored: Rows, old: np.ndarray, new: np.ndarray) -> Comparison:
    names = [spec.name for spec in scored.label_specs]
    comparisons = {
        name: Comparison(
            rows.counts()[0], rows.score(before), rows.score(now), paired_interval(rows, now, before)
        )
        for name, (rows, before), (_, now) in zip(
            names, scored.by_label(old), scored.by_label(new), strict=True
        )
        if rows.has_both_classes
    }
    for name in (name for name in names if name not in comparisons):
        log.warning("The newest rows lack a class of %r, so the models are not compared on it.", name)
    return replace(next(iter(comparisons.values())), labels=comparisons if scored.is_multi_label else {})


def _check(outline: Rows, parts: np.ndarray, traffic: np.ndarray) -> None:
    """Refuse too few new impressions. It is enough that one label has both classes in each part."""
    rows = part(outline, traffic)
    by_part = [
        part(outline, traffic & (parts == number)).each_label() for number in (LEARN, CALIBRATE, SCORE)
    ]
    is_usable = any(all(own.has_both_classes for own in label) for label in zip(*by_part, strict=True))
    if len(outline) < _LEAST_ROWS or len(rows) < _LEAST_TRAFFIC or not is_usable:
        count, clicks = rows.of_label(0).counts()
        raise UserError(
            f"input: {count:,} new rows with {clicks:,} clicks are too few "
            f"to train on. It takes {_LEAST_ROWS}, with both classes among the newest. Give more, or add "
            "train=false."
        )
