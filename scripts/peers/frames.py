"""Read a prepared data set as the pandas tables of features that the peers learn from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from peers.description import LIST_SEPARATOR, SPLITS, Description

_COMMON_ITEMS = 64  # how many of a list column's most frequent items get an indicator column


@dataclass(frozen=True)
class Task:
    """Everything that a peer is given. The test labels are left out, so they cannot influence it."""

    train: pd.DataFrame
    train_labels: np.ndarray
    valid: pd.DataFrame
    valid_labels: np.ndarray
    test: pd.DataFrame
    seed: int
    cores: int
    deadline: float  # the Unix time by which the whole process should have ended
    seconds: float  # the whole time budget
    folder: Path  # for the peer's own files

    @property
    def categorical(self) -> list[str]:
        """The names of the categorical features."""
        return list(self.train.select_dtypes("category").columns)


def read_labels(folder: Path, split: str) -> np.ndarray:
    """Return the labels [rows] of one split of the prepared data set in `folder`, as 0 and 1."""
    label = Description.read(folder).label
    return pd.read_parquet(folder / f"{split}.parquet", columns=[label])[label].to_numpy()


def read_features(folder: Path) -> list[pd.DataFrame]:
    """Return the features of the training, validation and test rows of the prepared data set in `folder`.

    A column's categories are its values in the training rows. An empty cell is a category like any other, and
    a value that first appears in a later split is missing.
    """
    description = Description.read(folder)
    splits = [pd.read_parquet(folder / f"{split}.parquet") for split in SPLITS]
    train = splits[0]
    categories = {
        name: pd.Index(train[name].fillna("").unique())
        for name in description.categorical + description.lists
    }
    common_items = {
        name: _items(train[name]).value_counts().index[:_COMMON_ITEMS] for name in description.lists
    }
    return [_features(rows, description, categories, common_items) for rows in splits]


def _features(
    rows: pd.DataFrame,
    description: Description,
    categories: dict[str, pd.Index],
    common_items: dict[str, pd.Index],
) -> pd.DataFrame:
    """Return the features of one split, given each column's categories and each list column's common items.

    A list is a category as a whole, and also gives an indicator for each common item. The time gives its hour
    and weekday.
    """
    columns = {name: rows[name].astype(float) for name in description.numeric}
    for name, values in categories.items():
        codes = values.get_indexer(rows[name].fillna(""))
        columns[name] = pd.Categorical.from_codes(codes, range(len(values)))
    for name, common in common_items.items():
        items = _items(rows[name])
        for number, item in enumerate(common):
            columns[f"{name}_{number}"] = rows.index.isin(items.index[items == item]).astype("int8")
    if description.time:
        times = rows[description.time].dt
        columns[f"{description.time}_hour"] = times.hour
        columns[f"{description.time}_weekday"] = times.day_of_week
    return pd.DataFrame(columns)


def _items(lists: pd.Series) -> pd.Series:
    """Return all the items of a column of lists, each under the index of its row."""
    return lists.dropna().str.split(LIST_SEPARATOR, regex=False).explode()
