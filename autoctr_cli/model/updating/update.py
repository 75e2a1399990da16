"""Fine-tune a model on fresh rows, and compare it with the old model on the newest of them."""

import functools
import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import Status
from autoctr_cli.core.seeds import derive_seed
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.growth import with_new_values
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.model.model import Model
from autoctr_cli.model.updating.comparison import Comparison, Logits, compare
from autoctr_cli.model.updating.fresh_rows import FreshRows, ratio
from autoctr_cli.model.updating.members import (
    count_further,
    train_further,
    with_frozen_vocabulary,
    with_new_embeddings,
)
from autoctr_cli.model.updating.recalibration import recalibrate
from autoctr_cli.model.updating.uses import CALIBRATE, LEARN, SCORE, UNUSED, HeldOut, assign_uses
from autoctr_cli.nn.hardware import Hardware

log = logging.getLogger(__name__)

_MIN_ROWS = 100  # that it takes to train
_MIN_NEW_IMPRESSIONS = 50  # among those rows; the others may be late outcomes


@dataclass(frozen=True)
class Updater:
    """Makes the next model from the old one and the fresh rows. The old model stays as it is.

    The models that it returns have no memory yet. The caller sets that and the ledger.

    Attributes:
        old: The model to start from.
        fresh: The rows that it has not counted yet.
        hardware: Where the networks are trained.
        seed: The seed of the split and of the training.
        min_count: How often a new value must occur to get an embedding of its own.
        max_values: The most values that the vocabulary of one column may grow to.

    Example::

        updater = Updater(old, fresh, Hardware(), seed=0, min_count=2, max_values=1_000_000)
        outline = fresh.outline(old.encoder)
        model, comparison = updater.train(old.encoder, outline, fresh.is_new_impression, refit=False)
        model.memory, model.ledger = fresh.next_memory_and_ledger(model.encoder)
    """

    old: Model
    fresh: FreshRows
    hardware: Hardware
    seed: int
    min_count: int
    max_values: int

    def train(
        self, encoder: Encoder, outline: Rows, traffic: np.ndarray, refit: bool
    ) -> tuple[Model, Comparison]:
        """Return the updated model, and how it compares with the old one.

        The networks learn from the oldest 75% of the new impressions, the next 10% correct the calibration,
        and both models are scored on the newest 15%. The members keep their weights in the ensemble.

        Args:
            encoder: The old model's encoder, with newer side tables.
            outline: The fresh rows without features, as `FreshRows.outline` gives them.
            traffic: A mask [rows] of the rows that are a fair sample of new impressions. The others, such as
                late clicks, are learnt from, but take no part in the calibration or the comparison. There
                they only keep the other rows of their requests company.
            refit: Whether the networks also learn from the held-out 25%, once those have been scored. The
                members' click counts take those rows in either way.

        Raises:
            UserError: The rows are too few, or lack a class.
        """
        full_precision = replace(self.hardware, bf16=False)
        uses = assign_uses(outline, traffic, self._has_news, self.seed)
        _check_enough_rows(outline, uses, traffic)
        is_learnt = uses == LEARN

        grown = with_new_values(encoder, self.fresh.chunks(encoder), self.min_count, self.max_values)
        model = self._with_room_for_new_values(grown)
        as_given = replace(outline, features=self.fresh.encoded(grown, known=is_learnt))
        reweighted = self._reweighted(as_given)
        for_training = self._with_outages(reweighted, grown)

        self._learn(model, for_training.select(is_learnt))
        calibrating = HeldOut(reweighted.select(uses == CALIBRATE), traffic[uses == CALIBRATE])
        recalibrate(model, reweighted.select(traffic & is_learnt), calibrating, full_precision)
        scored = HeldOut(as_given.select(uses == SCORE), traffic[uses == SCORE])
        comparison = self._compare(model, scored, full_precision)

        held_out = for_training.select((uses == CALIBRATE) | (uses == SCORE))
        if refit:
            self._learn(model, held_out)
        else:
            self._count(model, held_out)
        return model, comparison

    def count_only(self, encoder: Encoder, outline: Rows) -> Model:
        """Return a copy of the model with the fresh rows in its members' click counts. Nothing is trained."""
        model = self.old.with_members(encoder, [member.dump() for member in self.old.members])
        if self._has_news.any():
            self._count(model, self._reweighted(replace(outline, features=self.fresh.encoded(encoder))))
        return model

    @property
    def _non_click_weight(self) -> float:
        """The weight that makes the fresh non-clicks as frequent as they were in the model's training log."""
        return self.old.negative_rate / self.fresh.outcomes.negative_rate

    @property
    def _has_news(self) -> np.ndarray:
        """A mask [rows] of the rows from which there is anything to learn."""
        return self.fresh.new_shares.max((1, 2)) > 0

    def _with_room_for_new_values(self, grown: Encoder) -> Model:
        """Return a copy of the old model under the `grown` encoder, with embeddings for its new values."""
        old = self.old
        members = []
        for member in old.members:
            if member.core in old.networks:
                members.append(with_new_embeddings(member, old.encoder, grown, old.types).dump())
            else:
                members.append(with_frozen_vocabulary(member, old.encoder, grown))
        return old.with_members(grown, members)

    def _reweighted(self, rows: Rows) -> Rows:
        """Weight each row by the share of it that is new, and each non-click also by `_non_click_weight`."""
        factors = self.fresh.new_shares.max((1, 2))
        if self._non_click_weight != 1:
            factors = factors * np.where(rows.clicks, 1, self._non_click_weight)
        if (factors == 1).all():
            return rows
        return replace(rows, all_weights=(factors * rows.given_weights).astype(np.float32))

    def _with_outages(self, rows: Rows, encoder: Encoder) -> Rows:
        """Show some rows a stale memory, as the fit did, so that the model stays able to cope with one."""
        if not (self.old.memory and self.old.memory.design.stale_share):
            return rows
        return replace(rows, features=self.fresh.encoded(encoder, outages=True))

    def _learn(self, model: Model, rows: Rows) -> None:
        """Fine-tune the networks on the rows, and only then count them, so that none sees its own label."""
        for position, member in enumerate(model.members):
            Status("Training on the new rows", position, len(model.members), None, math.inf).report()
            if member.core in model.networks:
                seed = derive_seed(self.seed, "update", position, len(rows))
                train_further(member, rows, self.hardware, seed)
        self._count(model, rows)

    def _count(self, model: Model, rows: Rows) -> None:
        """Add the new share of some `_reweighted` rows to the click counts that the members hold."""
        # Each row's weight has already been multiplied by the greatest of its shares.
        shares = ratio(self.fresh.new_shares, self.fresh.new_shares.max((1, 2), keepdims=True))
        for member in model.members:
            count_further(member, rows, shares)

    def _compare(self, model: Model, scored: HeldOut, hardware: Hardware) -> Comparison:
        """Score the old and the updated `model` on the same rows, each under its own encoder."""
        old_rows = replace(scored.requests, features=self.fresh.encoded(self.old.encoder))
        old_logits = self._logits(self.old, replace(scored, requests=old_rows), hardware)
        return compare(scored.rows, old_logits, self._logits(model, scored, hardware))

    def _logits(self, model: Model, scored: HeldOut, hardware: Hardware) -> Logits:
        blend = functools.partial(model.blend, hardware=hardware)
        relevance = scored.predict(lambda encoded: model.relevance(encoded, blend, model.calibrations))
        shift = math.log(self._non_click_weight)  # from the training log's sampling to that of these rows
        as_shown = model.as_shown(scored.rows.as_shown(relevance), positions=None)
        return Logits(as_shown + shift, model.as_shown(relevance, positions=None) + shift)


def _check_enough_rows(outline: Rows, uses: np.ndarray, traffic: np.ndarray) -> None:
    """Refuse too few rows, or rows in which no label has both classes in all three uses."""
    new_impressions = outline.select(traffic)
    labels_by_use = [
        outline.select(traffic & (uses == use)).each_label() for use in (LEARN, CALIBRATE, SCORE)
    ]
    uses_by_label = zip(*labels_by_use, strict=True)
    has_usable_label = any(all(rows.has_both_classes for rows in label_uses) for label_uses in uses_by_label)
    if (
        np.count_nonzero(uses != UNUSED) < _MIN_ROWS
        or len(new_impressions) < _MIN_NEW_IMPRESSIONS
        or not has_usable_label
    ):
        row_count, click_count = new_impressions.of_label(0).counts()
        raise UserError(
            f"input: {row_count:,} new rows with {click_count:,} clicks are too few to train on. An update "
            f"needs {_MIN_ROWS} rows, with clicks and non-clicks among both the older and the newest. Give "
            "more rows, or add train=false to update only the memory and the side tables."
        )
