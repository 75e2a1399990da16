"""Turn rows into LightGBM's datasets, with the columns that a set of options asks for."""

import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.families.words import WordScores
from autoctr_cli.features.feature_set import FeatureSet
from autoctr_cli.features.recency import is_split_by_time, row_ages, turnovers
from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.learners.fitting.id_rates import IdRates, numbered_ids
from autoctr_cli.learners.tree_columns import TreeColumns
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.store.arrays import LabelStore

TREE_COUNT = "trees"  # an option that fixes the number of trees, in place of early stopping
# An option under which trees learn how things stand at the end of training. They get each row's age, take
# unknown ids as missing, and prefer the latest rows if they lack the time for all.
FOLLOWS_TIME = "follows_time"
_FAST_TURNOVER = 1 / 3  # of the validation rows, whose value in some column is newer than half of training
_OPTIONS_UNKNOWN_TO_LIGHTGBM = ("rare_below", "many_valued", "time_ordered", TREE_COUNT, FOLLOWS_TIME)


def tree_data(data: TrainingData, features: FeatureSet) -> TrainingData:
    """Return the data of one label with these features, but with relative ones only if requests are whole.

    The rows of a purchase, for example, are the clicked ones, whereas in use it is predicted for all.
    """
    store = data.store
    lacks_rows = isinstance(store, LabelStore) and len(store.rows("train")) < len(store.whole.rows("train"))
    return data.with_features(replace(features, relative=0) if lacks_rows else features)


def should_follow_time(data: TrainingData) -> bool:
    """Tell whether some column's values turn over fast, and no live memory tells trees what has changed.

    Where the values stay and only the click rate drifts, such trees would take a passing state for good.
    """
    train = data.store.rows("train")
    valid = data.store.rows("valid")
    if _has_live_memory(data) or not is_split_by_time(train, valid):
        return False
    encoder = data.store.encoder
    fields = zip(encoder.categorical, encoder.spans, strict=True)
    slots = [span.start for field, span in fields if field.reading.kind == "category"]
    return max(turnovers(train, valid, slots), default=0.0) > _FAST_TURNOVER


def lightgbm_parameters(options: Mapping[str, Any], seed: int, threads: int) -> dict[str, Any]:
    """Return LightGBM's parameters for a repeatable fit under these options, all but the objective."""
    parameters = {name: value for name, value in options.items() if name not in _OPTIONS_UNKNOWN_TO_LIGHTGBM}
    parameters |= {"seed": seed, "num_threads": threads, "verbosity": -1}
    return parameters | {"deterministic": True, "force_col_wise": True, "feature_pre_filter": False}


class TreeInputs:
    """The columns of one fit of trees, which are fitted on the training rows of `data`, and its datasets.

    Attributes:
        columns: What turns encoded rows into the trees' columns.

    Example::

        inputs = TreeInputs(data, STARTS[1], parameters)
        train_set = inputs.training_set(train)
        booster = lightgbm.Booster(parameters, train_set)
        booster.add_valid(inputs.validation_set(valid, train_set), "valid")
    """

    def __init__(self, data: TrainingData, options: Mapping[str, Any], parameters: dict[str, Any]) -> None:
        self._follows_time = options.get(FOLLOWS_TIME, False)
        self._parameters = parameters
        view = data.view(Recipe(rare_below=options["rare_below"]))
        self._rates = IdRates(view, data.splits()[0], options["time_ordered"])
        # A live memory has fresher rates in the order of time. Beside them, those of training mislead.
        has_live_rates = options["time_ordered"] and _has_live_memory(data)
        tables = {}
        if options["many_valued"] != "ids" and not has_live_rates:
            numbers = numbered_ids(data.encoder, view.rare_below)
            for slot in self._rates.sizes:
                parts = [self._rates.table(slot), *([numbers[slot]] if slot in numbers else [])]
                tables[slot] = torch.from_numpy(np.column_stack(parts))
        without_ids = list(self._rates.sizes) if options["many_valued"] == "rates" else []
        # A slot of a text holds whichever word sorts there, so a split on it means nothing and costs much.
        without_ids += data.encoder.word_slots
        self.columns = TreeColumns(view, tables, without_ids, has_age=self._follows_time)
        self._score_columns = [
            len(self.columns.id_columns) + position
            for position in data.encoder.layout.number_positions(WordScores.of(data.store.encoder).columns())
        ]

    def constraints(self, train_set: lightgbm.Dataset) -> dict[str, Any]:
        """Return the parameters under which a better score of a text's words never lowers the prediction.

        Without them, trees would use the score to tell the known texts apart.
        """
        if not self._score_columns:
            return {}
        is_rising = np.isin(np.arange(train_set.num_feature()), self._score_columns)
        return {"monotone_constraints": is_rising.astype(int).tolist()}

    def training_set(self, train: Rows, order: np.ndarray | None = None, **fields: Any) -> lightgbm.Dataset:
        """Bin the training rows, of which none sees its own label.

        Args:
            train: All the training rows.
            order: The positions of the rows to take, in the order that they are to have. By default all.
            fields: Further arguments of `lightgbm.Dataset`, which are in that order.
        """
        order = np.arange(len(train)) if order is None else order
        own_values = {
            position: self._rates.of_training_rows(slot)[order]
            for slot, position in self.columns.odds_columns.items()
        }
        if self.columns.has_age:
            own_values[self.columns.age_column] = row_ages(train)[order]
        return self._dataset(train, order, own_values, fields)

    def validation_set(self, valid: Rows, train_set: lightgbm.Dataset, **fields: Any) -> lightgbm.Dataset:
        """Return the validation rows in the bins of `train_set`. `fields` go to `lightgbm.Dataset`."""
        return self._dataset(valid, np.arange(len(valid)), {}, fields | {"reference": train_set})

    def _dataset(
        self, rows: Rows, order: np.ndarray, own_values: Mapping[int, np.ndarray], fields: Mapping[str, Any]
    ) -> lightgbm.Dataset:
        """Bin the rows at `order`, with `own_values` in the place of the columns at those positions.

        The floats wait in a file meanwhile, since they need not fit into memory.
        """
        columns = self.columns
        width = columns(rows.take(np.arange(1))).shape[1]
        places = np.full(len(rows), -1)
        places[order] = np.arange(len(order))
        with tempfile.TemporaryFile() as file:
            matrix = np.memmap(file, np.float32, "w+", shape=(len(order), width))
            for piece in rows.pieces():
                table = columns(rows.take(piece)).numpy()
                if self._follows_time:
                    # New values are unknown too. As a category, they would get the rate of training's rare
                    # ones. As missing values, they stay with whatever a split does not single out.
                    ids = table[:, : len(columns.id_columns)]
                    ids[ids == UNKNOWN] = np.nan
                is_taken = places[piece] >= 0
                matrix[places[piece][is_taken]] = table[is_taken]
            for position, values in own_values.items():
                matrix[:, position] = values
            dataset = lightgbm.Dataset(
                matrix,
                rows.clicks[order],
                weight=None if rows.weights is None else rows.weights[order],
                categorical_feature=columns.id_columns,
                params=self._parameters,
                **fields,
            )
            return dataset.construct()


def _has_live_memory(data: TrainingData) -> bool:
    memory = data.store.encoder.derived.memory
    return bool(memory and memory.features and memory.lag)
