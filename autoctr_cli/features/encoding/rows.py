"""The encoded rows of a split with their labels and weights, which models are trained and scored on."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.labels import Label, Labels, chains
from autoctr_cli.core.metrics import (
    Metrics,
    auc,
    effective_size,
    gauc,
    logloss,
    overall_loss,
    score,
    unconditional_logits,
)
from autoctr_cli.core.ranking import RequestScores, request_scores
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.schema.keys import NO_KEY
from autoctr_cli.data.schema.labels import NOT_KNOWN, label_codes
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.miss_weights import miss_weights

_PIECE_ROWS = 1 << 16  # so many rows are copied into memory at a time when a whole split is worked through


@dataclass(frozen=True, eq=False)
class Rows:
    """The encoded rows of one split, or some of them, with their labels and weights.

    `Store.rows` returns one. Its arrays are usually memory-mapped and may be larger than memory, so features
    are read in batches with `take`.

    **Subsets.** `features` and the `all_...` arrays always cover the whole split. Methods such as `sample`
    and `of_label` copy none of them, and only set `subset`. Everything else refers to the selected rows: the
    length, properties such as `labels` and `weights`, and the positions that `take` is given.

    **Labels** and logits are [rows, labels], also when there is a single label. Code that is about one label
    narrows the rows with `of_label` or `by_label`, and then reads that label's vector from `clicks`. If a
    label follows another, as a purchase follows a click, its *conditional* logit assumes that the other has
    occurred. That is what a model learns.

    **Weights** come on several scales. `given_weights` are the log's own, `relative_weights` have a mean
    of 1, and `evidence` adds up to the effective sample size. `weights` is the one to use by default.

    **Aggregated logs** count clicks out of impressions. Each of their rows is stored as adjacent *parts* with
    one outcome each, such as 3 clicks and 97 non-clicks. Here every part is a row, weighted by its
    impressions, and `log_rows` says which parts belong together.

    **Units** are the rows that no sample, fold or batch may tear apart: a request if the log has requests,
    and otherwise a row of the log with all its parts.

    **Position.** If the log has positions, the logits that the scores here take include the `offsets`.

    >>> features = Encoded(np.float32([[0.5], [-1], [2]]), np.uint8([[44], [9], [63]]), np.int32([[2]] * 3))
    >>> labels = np.uint8([[1, 1], [0, NOT_KNOWN], [1, 0]])
    >>> rows = Rows(features, labels, label_specs=(Label("click"), Label("like")))
    >>> rated = rows.of_label(1)  # the rows in which `like` is known
    >>> len(rated), rated.clicks.tolist(), rated.click_rate
    (2, [1, 0], 0.5)
    >>> rated.take(np.array([1])).dense.tolist()
    [[2.0]]

    Attributes:
        features: The encoded features of the whole split.
        all_labels: uint8 [split rows, labels], with the values 0, 1 and NOT_KNOWN.
        subset: The ascending positions of the selected rows in the split, or None for all of them.
        all_weights: float32 [split rows], or None if all the rows weigh the same.
        all_times: float64 seconds [split rows], if the data set has a `dataset.time`.
        all_users: uint64 hashes [split rows] of the column `dataset.user`, if there is one.
        label_specs: The description of each column of the labels.
        all_parts: An `impressions.PART` for each of the split's rows, if the log is aggregated.
        position_table: `PositionEffect.table` for these labels, if the log has positions.
    """

    features: Encoded
    all_labels: np.ndarray
    subset: np.ndarray | None = None
    all_weights: np.ndarray | None = None
    all_times: np.ndarray | None = None
    all_users: np.ndarray | None = None
    label_specs: Labels = (Label("label"),)
    all_parts: np.ndarray | None = None
    position_table: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.all_labels.shape[1:] != (len(self.label_specs),):
            raise ValueError(f"labels must be [rows, {len(self.label_specs)}], not {self.all_labels.shape}")

    def __len__(self) -> int:
        return len(self.all_labels if self.subset is None else self.subset)

    # Features, times and users

    def take(self, positions: np.ndarray | None = None) -> Encoded:
        """Copy the features of the rows at these positions into memory, or with None those of all rows."""
        positions = np.arange(len(self)) if positions is None else positions
        return self.features.take(self.in_split(positions))

    def ids(self, slot: int) -> np.ndarray:
        """Return one column of `Encoded.ids` as int32 [rows]. `Encoder.slot` finds a category's column."""
        return self._selected(self.features.ids[:, slot])

    def pieces(self) -> Iterator[np.ndarray]:
        """Yield the positions of all the rows, in batches whose features fit into memory.

        The rows come in order, except that those of a request always come side by side and in one batch.
        """
        if self.requests is not None:
            yield from self.requests.pieces(_PIECE_ROWS)
            return
        for start in range(0, len(self), _PIECE_ROWS):
            yield np.arange(start, min(start + _PIECE_ROWS, len(self)))

    def predict(self, predict: Callable[[Encoded], np.ndarray]) -> np.ndarray:
        """Apply `predict` to the features of one batch after another, and return its results by row."""
        return self.in_order(np.concatenate([predict(self.take(piece)) for piece in self.pieces()]))

    def in_order(self, values: np.ndarray) -> np.ndarray:
        """Return `values` [rows, ...] that follow the order of `pieces` in the order of the rows."""
        if self.requests is None or self.requests.are_adjacent:
            return values
        return values[np.argsort(self.requests.order)]

    @property
    def times(self) -> np.ndarray | None:
        """Each row's time in seconds [rows], with NaN where it has none, or None if the data has no times."""
        return None if self.all_times is None else self._selected(self.all_times)

    @property
    def users(self) -> np.ndarray | None:
        """A hash of each row's user [rows], with NO_KEY where it has none.

        It is None without a `dataset.user`, and in a worker process, which is not sent the users.
        """
        return None if self.all_users is None else self._selected(self.all_users)

    # Requests and positions

    @functools.cached_property
    def requests(self) -> RequestGroups | None:
        """The rows' requests, or None if the data has none."""
        requests = getattr(self.features, "requests", None)  # rows that are only scored need no features
        return None if requests is None else RequestGroups.of(self._selected(requests))

    @functools.cached_property
    def units(self) -> np.ndarray:
        """The number [rows] of each row's unit. The units count from 0 in the order of their first rows."""
        if self.requests is None:
            return self.log_rows
        if self.all_parts is None:
            return self.requests.numbers
        # The parts of an aggregated row without a request id are each ALONE, and have to be joined.
        return np.unique(self.same_within_row(self.requests.numbers), return_inverse=True)[1]

    def same_within_unit(self, values: np.ndarray) -> np.ndarray:
        """Return `values` [rows], such as folds, with each row taking that of its unit's first row."""
        if self.requests is None:
            return self.same_within_row(values)
        return values[RequestGroups(self.units).first_rows[self.units]]

    @functools.cached_property
    def offsets(self) -> np.ndarray | None:
        """What each row's position adds to its conditional logits, as [rows, labels], or None for nothing."""
        if self.position_table is None or self.features.positions is None:
            return None
        return self.position_table[self._selected(self.features.positions)]

    def as_shown(self, relevance: np.ndarray, label: int | None = None) -> np.ndarray:
        """Add the `offsets` to a member's logits [rows, its labels]. `label` is the `Member.label`."""
        if self.offsets is None:
            return relevance
        if label is not None and self.is_multi_label:
            return relevance + self.offsets[:, label : label + 1]
        return relevance + self.offsets

    def relevance(self, logits: np.ndarray) -> np.ndarray:
        """Take the `offsets` out of conditional logits [rows, labels], which undoes `as_shown`."""
        return logits if self.offsets is None else logits - self.offsets

    # Labels

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The labels as uint8 [rows, labels], with the values 0, 1 and NOT_KNOWN."""
        return self._selected(self.all_labels)

    @property
    def is_multi_label(self) -> bool:
        """Whether there is more than one label."""
        return len(self.label_specs) > 1

    @property
    def clicks(self) -> np.ndarray:
        """The only label as a vector [rows] of 0 and 1. Multi-label rows must be narrowed by `of_label`."""
        if self.is_multi_label:
            raise ValueError("multi-label rows have no single vector of clicks; take `of_label` first")
        return self.labels[:, 0]

    @property
    def click_rate(self) -> float:
        """The weighted mean of `clicks`."""
        return float(np.average(self.clicks, weights=self.weights))

    @property
    def has_both_classes(self) -> bool:
        """Whether `clicks` has both a 0 and a 1 in rows whose weight is above zero."""
        return bool(np.bincount(self.clicks, self.given_weights, minlength=2).all())

    def known(self, label: int, conditional: bool = False) -> np.ndarray:
        """Return a mask [rows] of the rows in which the label at this position is known.

        If `conditional` is set, the label that this one follows must also be 1. A positive row whose earlier
        label is 0 contradicts that order. It stays in the mask, or the label would be predicted too seldom.
        """
        values = self.labels[:, label]
        follows = self.label_specs[label].follows
        if not conditional or follows is None:
            return values != NOT_KNOWN
        earlier = self.labels[:, follows]
        return ((earlier == 1) & (values != NOT_KNOWN)) | ((earlier == 0) & (values == 1))

    def of_label(self, label: int, conditional: bool = False) -> "Rows":
        """Return the rows in which the label at this position is `known`, with it as their only label."""
        if not self.is_multi_label:  # a single label is known in every row
            return self
        positions = np.flatnonzero(self.known(label, conditional))
        return replace(
            self,
            all_labels=self.all_labels[:, label : label + 1],
            subset=self.in_split(positions) if len(positions) < len(self) else self.subset,
            label_specs=(self.label_specs[label].alone(),),
            position_table=None if self.position_table is None else self.position_table[:, [label]],
        )

    def each_label(self, conditional: bool = False) -> list["Rows"]:
        """Return the result of `of_label` for every label, in the labels' order."""
        return [self.of_label(label, conditional) for label in range(len(self.label_specs))]

    def by_label(self, logits: np.ndarray, conditional: bool = False) -> list[tuple["Rows", np.ndarray]]:
        """Split logits [rows, labels] by label: return each label's `known` rows, and their logits [rows]."""
        return [
            (rows, logits[:, label][self.known(label, conditional)])
            for label, rows in enumerate(self.each_label(conditional))
        ]

    def for_member(self, logits: np.ndarray, label: int | None) -> tuple["Rows", np.ndarray]:
        """Return the rows on which a member is scored, and the matching rows of its logits [rows, labels].

        `label` is the position of the only label that the member predicts, or None if it predicts them all.
        """
        if label is None:
            return self, logits
        return self.of_label(label, conditional=True), logits[self.known(label, conditional=True)]

    def outcomes(self) -> list[np.ndarray]:
        """Return what each row adds to a count feature, as two vectors [rows] for each label.

        The first has the row's weight where the label is known, and the second where it is 1. If the rows
        have positions, a non-click counts by its `miss_weights`.
        """
        weights = np.ones(len(self)) if self.weights is None else self.weights
        is_click = self.labels == 1
        shown = self.labels != NOT_KNOWN
        if self.miss_weights is not None:
            shown = np.where(self.labels == 0, self.miss_weights, is_click)
        return [weights * share for pair in zip(shown.T, is_click.T, strict=True) for share in pair]

    @functools.cached_property
    def miss_weights(self) -> np.ndarray | None:
        """What a non-click in each row's slot counts as, [rows, labels], or None without positions."""
        if self.offsets is None:
            return None
        weights = self.given_weights
        click_rates = weights @ (self.labels == 1) / (weights.sum() or 1)
        return miss_weights(self.offsets, chains(self.label_specs), click_rates)

    # Weights

    @property
    def given_weights(self) -> np.ndarray:
        """The weights [rows] in the log's own unit, so that they are comparable across splits and subsets.

        If the log has no weights, each is 1.
        """
        return np.ones(len(self)) if self.all_weights is None else self._selected(self.all_weights)

    @functools.cached_property
    def relative_weights(self) -> np.ndarray | None:
        """The weights [rows] with a mean of 1, for a loss that is averaged over a batch.

        It is None if the log has no weights.
        """
        if self.all_weights is None:
            return None
        weights = self._selected(self.all_weights)
        return weights / np.float32(weights.mean(dtype=np.float64))

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        """The normalised weights [rows], or None if the log has no weights.

        They add up to the number of rows, or in an aggregated log to the effective number of impressions.
        The unit of the log's weights therefore does not change how strongly a prior or a penalty pulls.
        """
        if self.all_parts is None:
            return self.relative_weights
        return self.evidence().astype(np.float32)

    def evidence(self, probabilities: np.ndarray | None = None) -> np.ndarray:
        """Return float64 weights [rows] that add up to the effective number of independent impressions.

        Uneven weights lower that number (Kish's formula). In an aggregated log, so does overdispersion: the
        rows' clicks may stray from their expectation by more than independent impressions would. That
        expectation is the main label's `probabilities` [rows], or by default its overall rate.
        """
        weights = self.given_weights.astype(np.float64)
        total = weights.sum()
        if not total:
            return weights
        effective = effective_size(weights, self.impressions)
        if self.all_parts is not None:
            clicked = self._main_clicks
            expected = weights @ clicked / total if probabilities is None else probabilities
            errors = self.sums_by_row(weights * (clicked - expected))
            observed_variance = errors @ errors
            if observed_variance:
                binomial_variance = np.sum(weights * expected * (1 - expected))
                effective = min(effective, total * binomial_variance / observed_variance)
        return weights * (effective / total)

    # Aggregated logs

    @property
    def impressions(self) -> np.ndarray | None:
        """How many impressions [rows] each part stands for, or None unless the log is aggregated."""
        return None if self.all_parts is None else self._selected(self.all_parts["impressions"])

    @functools.cached_property
    def log_rows(self) -> np.ndarray:
        """A running number [rows] from 0 for the log's rows. The parts of an aggregated row share theirs."""
        if self.all_parts is None:
            return np.arange(len(self))
        numbers_in_split = self._selected(self.all_parts["first"].cumsum())
        return (np.diff(numbers_in_split, prepend=-1) != 0).cumsum() - 1

    def sums_by_row(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` [rows] over the parts of each aggregated row. Other logs' values stay as they are."""
        return values if self.all_parts is None else np.bincount(self.log_rows, values)

    def same_within_row(self, values: np.ndarray) -> np.ndarray:
        """Return `values` [rows] with each part of an aggregated row taking the first part's."""
        return values if self.all_parts is None else values[np.searchsorted(self.log_rows, self.log_rows)]

    def counts(self, positions: np.ndarray | slice = slice(None)) -> tuple[int, int]:
        """Return the number of the log's rows at these positions, and their clicks, as a user would count.

        The clicks are those of the main label, and `dataset.weight` is ignored.
        """
        clicked = self._main_clicks[positions]
        impressions = self.impressions
        if impressions is None:
            return len(clicked), int(clicked.sum())
        return len(np.unique(self.log_rows[positions])), round(impressions[positions] @ clicked)

    # Scores

    def logloss(self, logits: np.ndarray) -> float:
        """Return the logloss of a model's conditional logits [rows, labels].

        For multi-label rows it is `overall_loss`, the weighted geometric mean of the labels' losses. A label
        is left out of it if none of its known rows has any weight.
        """
        losses = []
        label_weights = []
        for (rows, label_logits), spec in zip(self._unconditional(logits), self.label_specs, strict=True):
            if rows.given_weights.any():
                losses.append(logloss(rows.clicks, label_logits, rows.weights))
                label_weights.append(spec.weight)
        return overall_loss(losses, label_weights) if losses else 0.0

    def auc(self, logits: np.ndarray) -> float:
        """Return the AUC of a model's conditional logits [rows, labels], averaged over the labels."""
        pairs = self._unconditional(self.relevance(logits))
        return float(np.mean([auc(rows.clicks, label_logits, rows.weights) for rows, label_logits in pairs]))

    def score(self, logits: np.ndarray, relevance: np.ndarray | None = None) -> Metrics:
        """Return all the metrics of single-label rows, from vectors [rows] as `by_label` gives them.

        If the users are known, the metrics include GAUC, the mean AUC within a user. It leaves out the rows
        that have no user. If the requests are known, they include the means of `ranking`.

        Args:
            logits: The unconditional logits as shown, which the logloss and the calibration are about.
            relevance: The same without the positions' terms, which every metric of order is about. By default
                the `offsets` are subtracted. That is inexact for a label that follows another, and its
                rounding can part tied rows.
        """
        if relevance is None:
            relevance = self.relevance(logits[:, None])[:, 0]
        metrics = score(self.clicks, logits, self.weights, relevance)
        users = self.users
        if users is not None:
            has_user = users != NO_KEY
            weights = None if self.weights is None else self.weights[has_user]
            group_auc = gauc(self.clicks[has_user], relevance[has_user], users[has_user], weights)
            metrics = replace(metrics, gauc=group_auc)
        return metrics if self.requests is None else replace(metrics, **self.ranking(relevance).means())

    def scores(self, logits: np.ndarray, relevance: np.ndarray) -> list[Metrics]:
        """Return each label's `score`, from unconditional `logits` and `relevance` [rows, labels]."""
        return [
            rows.score(label_logits, relevance[self.known(label), label])
            for label, (rows, label_logits) in enumerate(self.by_label(logits))
        ]

    def ranking(self, relevance: np.ndarray) -> RequestScores:
        """Score the order that `relevance` [rows] gives each request of single-label rows, by its unit.

        Weights play no part, except that a row without any is left out. An aggregated row is one candidate.
        """
        impressions = (self.given_weights > 0) * (1.0 if self.impressions is None else self.impressions)
        first_parts = np.flatnonzero(np.diff(self.log_rows, prepend=-1))
        return request_scores(
            self.units[first_parts],
            relevance[first_parts],
            self.sums_by_row(impressions * self.clicks),
            self.sums_by_row(impressions),
        )

    # Selecting rows

    def select(self, chosen: np.ndarray | slice) -> "Rows":
        """Return some of these rows, chosen by ascending positions, a mask or a slice. No array is copied."""
        return replace(self, subset=self.in_split(np.arange(len(self))[chosen]))

    def in_split(self, positions: np.ndarray) -> np.ndarray:
        """Convert positions among the selected rows into positions in the whole split."""
        return positions if self.subset is None else self.subset[positions]

    def sample(self, rows: int | None, rng: np.random.Generator) -> "Rows":
        """Return a random subset of about `rows` rows. If `rows` is None or too large, all are kept.

        The sample is stratified by the combination of labels, so it has about the click rate of the whole,
        and at least one row of each combination. Rows without weight are not drawn, and a unit is drawn
        whole. Requests are stratified by which labels are positive in any of their rows.
        """
        if rows is None or rows >= len(self):
            return self
        # These arrays, and the positions that are drawn, have one entry for each unit.
        has_weight = self._sums_by_unit(self.given_weights) > 0
        codes = self._label_codes_of_units()
        strata = [np.flatnonzero((codes == code) & has_weight) for code in np.unique(codes)]
        strata = [stratum for stratum in strata if len(stratum)]
        wanted_units = rows * len(codes) / len(self)
        share = min(wanted_units / sum(map(len, strata)), 1)
        drawn = [
            rng.choice(stratum, max(1, round(len(stratum) * share)), replace=False) for stratum in strata
        ]
        chosen = np.sort(np.concatenate(drawn))
        if len(codes) < len(self):
            chosen = np.flatnonzero(np.isin(self.units, chosen))
        return self.select(chosen)

    def stored_with(self, features: Encoded, positions: np.ndarray) -> "Rows":
        """Return new rows of these `features`, with the labels, weights and parts at `positions` copied.

        This makes the batches that `write_store` takes. The `positions` count in the whole split, whatever
        the `subset`, and the result has no times or users.
        """
        return Rows(
            features,
            self.all_labels[positions],
            all_weights=None if self.all_weights is None else self.all_weights[positions],
            label_specs=self.label_specs,
            all_parts=None if self.all_parts is None else self.all_parts[positions],
        )

    def _sums_by_unit(self, values: np.ndarray) -> np.ndarray:
        """Sum `values` [rows] within each unit."""
        return self.sums_by_row(values) if self.requests is None else np.bincount(self.units, values)

    def _label_codes_of_units(self) -> np.ndarray:
        """Return a code [units] that is equal for the units of one stratum."""
        if self.requests is None:
            return self.sums_by_row(label_codes(self.labels) + 1)
        has_positive = [self._sums_by_unit(values == 1) > 0 for values in self.labels.T]
        return label_codes(np.column_stack(has_positive).astype(np.uint8))

    @functools.cached_property
    def _main_clicks(self) -> np.ndarray:
        """A mask [rows] of the rows whose main label is 1."""
        return self.labels[:, 0] == 1

    def _unconditional(self, logits: np.ndarray) -> list[tuple["Rows", np.ndarray]]:
        """Return each label's known rows and their unconditional logits, given the conditional ones."""
        return self.by_label(unconditional_logits(logits, chains(self.label_specs)))

    def _selected(self, array: np.ndarray) -> np.ndarray:
        """Narrow an array that covers the whole split to the selected rows."""
        return array if self.subset is None else array[self.subset]
