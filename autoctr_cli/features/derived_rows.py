"""Rows that pass through a member's `Derivation` as they are read, and the fitting of that derivation."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

import numpy as np
import torch

from autoctr_cli.features.derivation import Derivation
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.feature_set import FeatureSet


@dataclass(frozen=True, eq=False)
class DerivedRows(Rows):
    """Rows whose `take` gives them as one member reads them."""

    derivation: Derivation = field(kw_only=True)
    # For the rows that the derivation was fitted on, the columns [rows, columns] that a family's `fit` gave.
    training_values: Mapping[str, np.ndarray] = field(default_factory=dict, kw_only=True)

    def take(self, positions: np.ndarray | None = None) -> Encoded:
        chosen = slice(None) if positions is None else positions
        given = {name: torch.tensor(values[chosen]).float() for name, values in self.training_values.items()}
        derived = self.derivation(super().take(positions), given)
        return derived._replace(dense=np.asarray(derived.dense), ids=np.asarray(derived.ids))


def derived_rows(
    rows: Rows, derivation: Derivation, training_values: Mapping[str, np.ndarray] | None = None
) -> DerivedRows:
    """Return the same rows as a member with this derivation reads them."""
    arrays = {part.name: getattr(rows, part.name) for part in fields(Rows)}
    return DerivedRows(**arrays, derivation=derivation, training_values=training_values or {})


def fit_derivation(encoder: Encoder, features: FeatureSet, train: Rows) -> DerivedRows:
    """Fit a feature set's graph features, and return the training rows, of which none sees its own label."""
    states = {}
    training_values = {}
    for feature in features.graph_features(encoder):
        states[feature.family()], values = feature.fit(encoder, train)
        if values is not None:
            training_values[feature.family()] = values
    return derived_rows(train, Derivation(encoder, features, states), training_values)
