"""Count a feature set's keys over the training rows, none of which may see its own label."""

from dataclasses import dataclass, field

import numpy as np
import torch

from autoctr_cli.core.seeds import stream
from autoctr_cli.features.derivation import Derivation
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.families.counts import KeyCounts
from autoctr_cli.features.feature_set import FeatureSet

_PARTS = 10
_LEAST_SPREAD = 0.1


@dataclass(frozen=True, eq=False)
class DerivedRows(Rows):
    """Rows as a derivation gives them."""

    derivation: Derivation = field(kw_only=True)
    counted: np.ndarray | None = field(default=None, kw_only=True)  # float16, of each of these rows

    def take(self, positions: np.ndarray | None = None) -> Encoded:
        at = slice(None) if positions is None else positions
        counted = None if self.counted is None else torch.tensor(self.counted[at]).float()
        return Encoded(*map(np.asarray, self.derivation(super().take(positions), counted)))


def derived_rows(rows: Rows, derivation: Derivation, counted: np.ndarray | None = None) -> DerivedRows:
    arrays = rows.features, rows.all_labels, rows.subset, rows.all_weights, rows.all_times, rows.all_users
    return DerivedRows(*arrays, rows.label_specs, rows.all_parts, derivation=derivation, counted=counted)


def fit_derivation(encoder: Encoder, features: FeatureSet, train: Rows) -> DerivedRows:
    """A training row sees the earlier tenths of the rows, or without a time the other nine of ten folds."""
    derivation = Derivation(encoder, features)
    if not derivation.hashes:
        return derived_rows(train, derivation)
    hashes = train.predict(lambda encoded: derivation.hashes(encoded).int().numpy())  # type: ignore[misc]
    outcomes, parts = train.outcomes(), _parts(train)
    seen, values, totals = np.empty((*hashes.shape, len(outcomes)), np.float32), [], []
    for key, column in enumerate(hashes.T):
        distinct, codes = np.unique(column, return_inverse=True)
        total = np.zeros((len(distinct), len(outcomes)))
        for rows in parts:
            own = np.column_stack([np.bincount(codes[rows], x[rows], len(distinct)) for x in outcomes])
            seen[rows, key] = -own[codes[rows]] if train.all_times is None else total[codes[rows]]
            total += own
        if train.all_times is None:
            seen[:, key] += total[codes]
        values.append(distinct.astype(np.int64))
        totals.append(total)
    distinct, first = np.unique(np.concatenate(values), return_index=True)
    rates = [rows.click_rate for rows in train.each_label()]
    rate = np.tile(rates, hashes.shape[1]) if train.is_multi_label else rates[0]
    counts = derivation.counts = KeyCounts.of(distinct, np.concatenate(totals)[first], rate)
    scales, earlier = torch.ones(len(train), 1), 0
    for rows in parts if train.all_times is not None else ():
        scales[rows], earlier = len(train) / max(earlier, 1), earlier + len(rows)
    found = counts.features(torch.from_numpy(seen).clamp_(min=0), scales)
    counts.standard = torch.stack([found.mean(0), found.std(0) + _LEAST_SPREAD])
    return derived_rows(train, derivation, ((found - counts.standard[0]) / counts.standard[1]).half().numpy())


def _parts(train: Rows) -> list[np.ndarray]:
    """The positions of each. Rows of one time are in one part."""
    if (times := train.times) is None:
        parts = train.same_within_row(stream(0, "folds").integers(_PARTS, size=len(train)))
    else:
        parts = np.searchsorted(np.sort(times)[np.arange(1, _PARTS) * len(times) // _PARTS], times)
    return [np.flatnonzero(parts == part) for part in range(_PARTS)]
