"""Count the classes of each label in each split, and refuse data that lacks one."""

from dataclasses import replace

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.schema.labels import contradiction_notices, contradictions
from autoctr_cli.data.schema.splits import SPLITS
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.store.sizes import Aggregated, LabelSummary, SplitSize

MIN_TRAIN_ROWS = 50


class OneClass(UserError):
    """A split without clicks, or with nothing else."""

    def __init__(self, message: str, split: str) -> None:
        super().__init__(message)
        self.split = split


class ClassCounts:
    """It is given a data set part by part."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._rows, labels = encoder, dict.fromkeys(SPLITS, 0), len(encoder.label_names)
        # By label, by whether only the rows that it could follow count, and by class.
        self._counts = {split: np.zeros((labels, 2, 2), int) for split in SPLITS}
        self._weights = {split: np.zeros((labels, 2, 2)) for split in SPLITS}
        # By label: the rows, impressions and clicks of an aggregated log.
        self._aggregated = {split: np.zeros((labels, 3)) for split in SPLITS}
        self._contradictions = np.zeros(labels, int)

    def add(self, split: str, part: Rows) -> None:
        self._rows[split] += len(part)
        for conditional in (0, 1):
            for label, rows in enumerate(part.each_label(bool(conditional))):
                self._counts[split][label, conditional] += np.bincount(rows.clicks, minlength=2)
                self._weights[split][label, conditional] += np.bincount(rows.clicks, rows.given_weights, 2)
        for label, rows in enumerate(part.each_label()):
            if rows.all_parts is not None:
                parts = rows.all_parts if rows.subset is None else rows.all_parts[rows.subset]
                shown = parts["impressions"]
                self._aggregated[split][label] += parts["first"].sum(), shown.sum(), shown @ rows.clicks
        self._contradictions += contradictions(part.labels, part.label_specs)

    def check(self, source: str) -> None:
        """`source` names the files."""
        if (training := self.splits["train"].log_rows) < MIN_TRAIN_ROWS:
            raise UserError(f"{source} gives {training} training rows; at least {MIN_TRAIN_ROWS} are needed.")
        encoder = self._encoder
        for split in SPLITS:
            for label, name in enumerate(encoder.label_names):
                (others, clicks), following = self._counts[split][label]
                if not (others and clicks):
                    rule = encoder.labels[label].positive
                    raise OneClass(
                        f"{source}: the {split} split has {clicks} clicks in {others + clicks} rows of "
                        f"column {name!r}. Each split needs both classes: give more rows, "
                        f"or check dataset.{'positive' if rule else 'label'}.",
                        split,
                    )
                if not following.all():
                    raise OneClass(
                        f"{source}: in the {split} split, {name!r} is {'always' if following[1] else 'never'}"
                        " there when the label that it follows is. Give more rows, or check dataset.follows.",
                        split,
                    )
            if not self._weights[split].all():
                key = "weight" if encoder.weight else "impressions"
                problem = (
                    f"column {getattr(encoder, key)!r} gives no weight to one class of the {split} split"
                )
                raise UserError(f"{source}: {problem}. Check dataset.{key}.")

    @property
    def splits(self) -> dict[str, SplitSize]:
        """All the rows, and the main label's clicks."""
        return {split: replace(size, rows=self._rows[split]) for split, size in self._sizes(0).items()}

    @property
    def labels(self) -> dict[str, LabelSummary]:
        """Each label's own sizes by its name. It is empty for a single label, whose sizes are `splits`."""
        if not self._encoder.is_multi_label:
            return {}
        counted = zip(self._encoder.labels, self._contradictions.tolist(), strict=True)
        return {label.name: LabelSummary(self._sizes(n), count) for n, (label, count) in enumerate(counted)}

    @property
    def warnings(self) -> list[str]:
        clicks = np.sum(list(self._counts.values()), 0)[:, 0, 1]
        return contradiction_notices(self._contradictions, clicks, self._encoder.labels)

    def _sizes(self, label: int) -> dict[str, SplitSize]:
        sizes = {}
        for split in SPLITS:
            others, clicks = self._counts[split][label, 0].tolist()
            rows, impressions, all_clicks = self._aggregated[split][label].tolist()
            aggregated = Aggregated(round(rows), impressions, all_clicks) if rows else None
            sizes[split] = SplitSize(others + clicks, clicks, aggregated)
        return sizes
