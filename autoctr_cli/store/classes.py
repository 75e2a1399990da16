"""Count the clicks and non-clicks of each label in each split, and refuse data that lacks either."""

from dataclasses import replace

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.labels import contradiction_notices, contradictions, only_positives
from autoctr_cli.data.schema.splits import SPLITS
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.store.sizes import Aggregated, LabelSummary, SplitSize

MIN_TRAIN_ROWS = 50

# The two sets of rows in which a label's classes are counted, as positions in the arrays of `ClassCounts`.
_KNOWN = 0  # all the rows in which the label is known
_CONDITIONAL = 1  # only those in which the label that it follows occurred


class OneClassError(UserError):
    """The error for a split that has only clicks or only non-clicks. `split` is the split's name."""

    def __init__(self, message: str, split: str) -> None:
        super().__init__(message)
        self.split = split


class ClassCounts:
    """Running counts of the labels' classes, which `write_store` keeps as the batches of rows go by.

    Example::

        counts = ClassCounts(encoder)
        for split, rows in batches:
            counts.add(split, rows)
        counts.check("log.csv")
        counts.splits["train"].click_rate
    """

    def __init__(self, encoder: Encoder) -> None:
        labels = len(encoder.label_names)
        self._encoder = encoder
        self._rows = dict.fromkeys(SPLITS, 0)
        # The rows and their total weight, each as [label, _KNOWN or _CONDITIONAL, class 0 or 1].
        self._counts = {split: np.zeros((labels, 2, 2), int) for split in SPLITS}
        self._weights = {split: np.zeros((labels, 2, 2)) for split in SPLITS}
        # The rows, the impressions and the clicks of an aggregated log, as [label, 3].
        self._aggregated = {split: np.zeros((labels, 3)) for split in SPLITS}
        self._contradictions = np.zeros(labels, int)

    def add(self, split: str, part: Rows) -> None:
        """Count one batch of a split's rows."""
        self._rows[split] += len(part)
        for scope in (_KNOWN, _CONDITIONAL):
            for label, rows in enumerate(part.each_label(conditional=scope == _CONDITIONAL)):
                self._counts[split][label, scope] += np.bincount(rows.clicks, minlength=2)
                self._weights[split][label, scope] += np.bincount(
                    rows.clicks, rows.given_weights, minlength=2
                )
        for label, rows in enumerate(part.each_label()):
            if rows.all_parts is not None:
                parts = rows.all_parts if rows.subset is None else rows.all_parts[rows.subset]
                shown = parts["impressions"]
                self._aggregated[split][label] += parts["first"].sum(), shown.sum(), shown @ rows.clicks
        self._contradictions += contradictions(part.labels, part.label_specs)

    def check(self, source: str) -> None:
        """Raise a `UserError` unless a model can be trained and scored on the rows that were counted.

        A split that lacks a class raises `OneClassError`. `source` is what the message calls the data.
        """
        training = self.splits["train"].log_rows
        if training < MIN_TRAIN_ROWS:
            raise UserError(
                f"{source} gives {training} training rows; at least {MIN_TRAIN_ROWS} are needed."
                f"{self._outcome_notices}"
            )
        encoder = self._encoder
        non_clicks, clicks = np.sum(list(self._counts.values()), 0)[0, _KNOWN]
        if clicks and not non_clicks:
            raise UserError(only_positives(source, encoder.labels[0]))
        for split in SPLITS:
            for label in range(len(encoder.labels)):
                self._check_classes(source, split, label)
            if not self._weights[split].all():
                key = "weight" if encoder.weight else "impressions"
                raise UserError(
                    f"{source}: column {getattr(encoder, key)!r} gives no weight to one class of the {split} "
                    f"split. Check dataset.{key}."
                )

    @property
    def splits(self) -> dict[str, SplitSize]:
        """The size of each split, with all its rows and the main label's clicks."""
        return {split: replace(size, rows=self._rows[split]) for split, size in self._sizes(0).items()}

    @property
    def labels(self) -> dict[str, LabelSummary]:
        """Each label's own sizes by its name. It is empty for a single label, whose sizes are `splits`."""
        if not self._encoder.is_multi_label:
            return {}
        return {
            name: LabelSummary(self._sizes(label), int(self._contradictions[label]))
            for label, name in enumerate(self._encoder.label_names)
        }

    @property
    def warnings(self) -> list[str]:
        """A warning for each label that is positive in some rows where the label that it follows is not."""
        clicks = np.sum(list(self._counts.values()), 0)[:, _KNOWN, 1]
        return contradiction_notices(self._contradictions, clicks, self._encoder.labels)

    @property
    def _outcome_notices(self) -> str:
        """What an error adds of the files of outcomes, which may be why rows or positives are lacking."""
        attribution = self._encoder.dialect.attribution
        return "".join(f" {notice}" for notice in attribution.notices) if attribution else ""

    def _check_classes(self, source: str, split: str, label: int) -> None:
        """Raise `OneClassError` unless the label at this position has both classes in the split."""
        spec = self._encoder.labels[label]
        non_clicks, clicks = self._counts[split][label, _KNOWN]
        if not (non_clicks and clicks):
            raise OneClassError(
                f"{source}: the {split} split has {clicks} clicks in {non_clicks + clicks} rows of column "
                f"{spec.name!r}. Each split needs both classes: give more rows, "
                f"or check dataset.{'positive' if spec.positive else 'label'}.{self._outcome_notices}",
                split,
            )
        non_clicks, clicks = self._counts[split][label, _CONDITIONAL]
        if not (non_clicks and clicks):
            raise OneClassError(
                f"{source}: in the {split} split, {spec.name!r} is {'always' if clicks else 'never'} "
                "positive in the rows where the label that it follows is positive. Give more rows, or "
                "check dataset.follows.",
                split,
            )

    def _sizes(self, label: int) -> dict[str, SplitSize]:
        """Return the size of each split, counting only the rows in which this label is known."""
        sizes = {}
        for split in SPLITS:
            non_clicks, clicks = self._counts[split][label, _KNOWN].tolist()
            log_rows, impressions, all_clicks = self._aggregated[split][label].tolist()
            aggregated = Aggregated(round(log_rows), impressions, all_clicks) if log_rows else None
            sizes[split] = SplitSize(non_clicks + clicks, clicks, aggregated)
        return sizes
