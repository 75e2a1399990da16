"""Encoded rows with their labels and weights."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from autoctr_cli.config.labels import Label, Labels, chains
from autoctr_cli.core.metrics import Metrics, auc, chained, effective_size, gauc, logloss, overall_loss, score
from autoctr_cli.data.schema.keys import NO_KEY
from autoctr_cli.data.schema.labels import NOT_KNOWN, combinations
from autoctr_cli.features.encoding.encoder import Encoded

_PIECE_ROWS = 1 << 16


@dataclass(frozen=True, eq=False)
class Rows:
    """A split, or the part of it at the ascending positions `subset`.

    Labels and logits are [rows, labels], also when there is a single label. Code that is about one label
    narrows the rows with `of_label` or `by_label`, and then reads that label's vector from `clicks`.

    In an aggregated log, each of these rows is a part of a row of the log: its clicks, or its non-clicks.

    >>> specs = (Label("click"), Label("like"))
    >>> rows = Rows(None, np.uint8([[1, 1], [0, NOT_KNOWN], [1, 0]]), label_specs=specs)
    >>> rows.of_label(1).clicks.tolist()
    [1, 0]
    """

    features: Encoded
    all_labels: np.ndarray  # [rows of the whole split, labels]: 0, 1 or NOT_KNOWN
    subset: np.ndarray | None = None
    all_weights: np.ndarray | None = None
    all_times: np.ndarray | None = None
    all_users: np.ndarray | None = None
    label_specs: Labels = (Label("label"),)  # what each column of the labels is
    all_parts: np.ndarray | None = None  # an `impressions.PART` for each row, if the log is aggregated

    def __post_init__(self) -> None:
        if self.all_labels.shape[1:] != (len(self.label_specs),):
            raise ValueError(f"labels must be [rows, {len(self.label_specs)}], not {self.all_labels.shape}")

    def __len__(self) -> int:
        return len(self.all_labels if self.subset is None else self.subset)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """The labels of these rows, as [rows, labels]."""
        return self._part(self.all_labels)

    @property
    def is_multi_label(self) -> bool:
        return len(self.label_specs) > 1

    @property
    def clicks(self) -> np.ndarray:
        """The only label as a vector [rows] of 0 and 1. Multi-label rows must be narrowed by `of_label`."""
        if self.is_multi_label:
            raise ValueError("multi-label rows have no single vector of clicks; take `of_label` first")
        return self.labels[:, 0]

    @property
    def times(self) -> np.ndarray | None:
        """As `row_times` gives them, if `dataset.time` is set."""
        return None if self.all_times is None else self._part(self.all_times)

    @property
    def users(self) -> np.ndarray | None:
        """As `row_keys` gives them, if `dataset.user` is set. Workers do not have them."""
        return None if self.all_users is None else self._part(self.all_users)

    @property
    def given_weights(self) -> np.ndarray:
        """In the log's own unit, which other rows share. Without weights, each is 1."""
        return np.ones(len(self)) if self.all_weights is None else self._part(self.all_weights)

    @functools.cached_property
    def weights(self) -> np.ndarray | None:
        """The weights on a scale on which their unit does not change the pull of a prior or a penalty.

        They add up to the number of rows, or in an aggregated log to that of independent impressions.
        """
        if self.all_parts is None:
            return self.relative_weights
        return self.evidence().astype(np.float32)

    @functools.cached_property
    def relative_weights(self) -> np.ndarray | None:
        """The weights with a mean of 1, for a loss that is averaged over a batch."""
        if self.all_weights is None:
            return None
        weights = self._part(self.all_weights)
        return weights / np.float32(weights.mean(dtype=np.float64))

    def evidence(self, probabilities: np.ndarray | None = None) -> np.ndarray:
        """Return the weights, scaled to add up to the number of independent impressions that they are worth.

        Uneven weights are worth fewer (Kish's formula). So are the impressions of aggregated rows, as far as
        the rows' clicks stray from `probabilities`, or by default from the click rate, by more than chance.
        """
        weights = self.given_weights.astype(np.float64)
        total = weights.sum()
        if not total:
            return weights
        worth = effective_size(weights, self.impressions)
        if self.all_parts is not None:
            clicked = self._clicked
            expected = weights @ clicked / total if probabilities is None else probabilities
            errors = self.sums_by_row(weights * (clicked - expected))
            if spread := errors @ errors:
                worth = min(worth, total * np.sum(weights * expected * (1 - expected)) / spread)
        return weights * (worth / total)

    @property
    def impressions(self) -> np.ndarray | None:
        """How many impressions each row stands for, if the log is aggregated."""
        return None if self.all_parts is None else self._part(self.all_parts["impressions"])

    @functools.cached_property
    def log_rows(self) -> np.ndarray:
        """Numbers from 0 for the rows of the log. The parts of an aggregated row share theirs."""
        if self.all_parts is None:
            return np.arange(len(self))
        numbers = self._part(self.all_parts["first"].cumsum())
        return (np.diff(numbers, prepend=-1) != 0).cumsum() - 1

    def sums_by_row(self, values: np.ndarray) -> np.ndarray:
        """Add up the values of the parts of each aggregated row. Other rows keep theirs."""
        return values if self.all_parts is None else np.bincount(self.log_rows, values)

    def same_within_row(self, values: np.ndarray) -> np.ndarray:
        """Give all the parts of an aggregated row the value, such as the fold, of its first part."""
        return values if self.all_parts is None else values[np.searchsorted(self.log_rows, self.log_rows)]

    def counts(self, positions: np.ndarray | slice = slice(None)) -> tuple[int, int]:
        """Return how many rows of the log are at these positions, and their clicks. Weights are ignored."""
        clicked = self._clicked[positions]
        if (impressions := self.impressions) is None:
            return len(clicked), int(clicked.sum())
        return len(np.unique(self.log_rows[positions])), round(impressions[positions] @ clicked)

    def stored_with(self, features: Encoded, positions: np.ndarray) -> "Rows":
        """Return the rows at these positions of the whole split, as a copy that has these features."""
        return Rows(
            features,
            self.all_labels[positions],
            all_weights=None if self.all_weights is None else self.all_weights[positions],
            label_specs=self.label_specs,
            all_parts=None if self.all_parts is None else self.all_parts[positions],
        )

    @property
    def click_rate(self) -> float:
        return float(np.average(self.clicks, weights=self.weights))

    @property
    def has_both_classes(self) -> bool:
        return bool(np.bincount(self.clicks, self.given_weights, 2).all())

    def known(self, label: int, conditional: bool = False) -> np.ndarray:
        """Return a mask [rows] of the rows in which the label at this position is known.

        If `conditional`, a row must also have the label that this one follows. A row that contradicts that
        order stays in the mask, or its label would be predicted too seldom.
        """
        values = self.labels[:, label]
        follows = self.label_specs[label].follows
        if not conditional or follows is None:
            return values != NOT_KNOWN
        earlier = self.labels[:, follows]
        return ((earlier == 1) & (values != NOT_KNOWN)) | ((earlier == 0) & (values == 1))

    def of_label(self, label: int, conditional: bool = False) -> "Rows":
        """Return the rows in which a label is `known`, with that label as their only one."""
        if not self.is_multi_label:  # a single label is known in every row
            return self
        positions = np.flatnonzero(self.known(label, conditional))
        subset = self.subset
        if len(positions) < len(self):
            subset = positions if subset is None else subset[positions]
        return replace(
            self,
            all_labels=self.all_labels[:, label : label + 1],
            subset=subset,
            label_specs=(self.label_specs[label].alone(),),
        )

    def each_label(self, conditional: bool = False) -> list["Rows"]:
        """Return `of_label` for every label, in their order."""
        return [self.of_label(label, conditional) for label in range(len(self.label_specs))]

    def by_label(self, logits: np.ndarray, conditional: bool = False) -> list[tuple["Rows", np.ndarray]]:
        """Split logits [rows, labels] by label: return each label's rows with its vector of their logits."""
        numbered = enumerate(self.each_label(conditional))
        return [(rows, logits[:, label][self.known(label, conditional)]) for label, rows in numbered]

    def for_member(self, logits: np.ndarray, label: int | None) -> tuple["Rows", np.ndarray]:
        """Return the rows that judge a member, and its logits [rows, its labels] of those rows.

        `label` is the only label that the member predicts, or None if it predicts them all.
        """
        if label is None:
            return self, logits
        return self.of_label(label, conditional=True), logits[self.known(label, conditional=True)]

    def outcomes(self) -> list[np.ndarray]:
        """Return what counts add up: for each label, the weights of its known rows and then of its clicks."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return [weights * mask for values in self.labels.T for mask in (values != NOT_KNOWN, values == 1)]

    def logloss(self, logits: np.ndarray) -> float:
        """Return the `overall_loss` of conditional logits [rows, labels], as a network gives them."""
        losses = []
        label_weights = []
        for (rows, label_logits), spec in zip(self._unconditional(logits), self.label_specs, strict=True):
            if rows.given_weights.any():
                losses.append(logloss(rows.clicks, label_logits, rows.weights))
                label_weights.append(spec.weight)
        return overall_loss(losses, label_weights) if losses else 0.0

    def auc(self, logits: np.ndarray) -> float:
        """Return the labels' mean AUC of conditional logits [rows, labels], as a network gives them."""
        pairs = self._unconditional(logits)
        return float(np.mean([auc(rows.clicks, label_logits, rows.weights) for rows, label_logits in pairs]))

    def score(self, logits: np.ndarray) -> Metrics:
        """Return the metrics of single-label rows, from a vector [rows] of logits as `by_label` gives it.

        GAUC is by user, and a row without a user is in no group.
        """
        metrics = score(self.clicks, logits, self.weights)
        users = self.users
        if users is None:
            return metrics
        keyed = users != NO_KEY
        weights = None if self.weights is None else self.weights[keyed]
        return replace(metrics, gauc=gauc(self.clicks[keyed], logits[keyed], users[keyed], weights))

    def take(self, positions: np.ndarray | None = None) -> Encoded:
        """A copy of the rows at these positions, or of all."""
        positions = np.arange(len(self)) if positions is None else positions
        positions = positions if self.subset is None else self.subset[positions]
        return Encoded(*(array.take(positions, axis=0) for array in self.features))

    def ids(self, slot: int) -> np.ndarray:
        return self._part(self.features.ids[:, slot])

    def pieces(self) -> Iterator[np.ndarray]:
        """All positions in order, in pieces that fit into memory."""
        return (np.arange(at, min(at + _PIECE_ROWS, len(self))) for at in range(0, len(self), _PIECE_ROWS))

    def predict(self, predict: Callable[[Encoded], np.ndarray]) -> np.ndarray:
        return np.concatenate([predict(self.take(piece)) for piece in self.pieces()])

    def sample(self, rows: int | None, rng: np.random.Generator) -> "Rows":
        """About `rows` random rows with the click rate of the whole, and at least one of each class."""
        if rows is None or rows >= len(self):
            return self
        counted = self.sums_by_row(self.given_weights) > 0
        codes = self.sums_by_row(combinations(self.labels) + 1)  # an aggregated row is drawn whole
        classes = [np.flatnonzero((codes == code) & counted) for code in np.unique(codes)]
        classes = [each for each in classes if len(each)]
        share = min(rows * len(codes) / len(self) / sum(map(len, classes)), 1)
        parts = [rng.choice(c, max(1, round(len(c) * share)), replace=False) for c in classes]
        chosen = np.sort(np.concatenate(parts))
        if self.all_parts is not None:
            chosen = np.flatnonzero(np.isin(self.log_rows, chosen))
        return replace(self, subset=chosen if self.subset is None else self.subset[chosen])

    @functools.cached_property
    def _clicked(self) -> np.ndarray:
        """Which rows have the main label."""
        return self.labels[:, 0] == 1

    def _unconditional(self, logits: np.ndarray) -> list[tuple["Rows", np.ndarray]]:
        """Return each label's known rows with its unconditional logits of them."""
        return self.by_label(chained(logits, chains(self.label_specs)))

    def _part(self, array: np.ndarray) -> np.ndarray:
        return array if self.subset is None else array[self.subset]
