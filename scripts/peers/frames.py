"""A prepared data set as the tables that the peers learn from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from peers.description import LIST_SEPARATOR, SPLITS, Description

_COMMON_ITEMS = 64


@dataclass(frozen=True)
class Task:
    """All that a peer sees. The test labels are not here, so they can choose nothing."""

    train: pd.DataFrame
    train_labels: np.ndarray
    valid: pd.DataFrame
    valid_labels: np.ndarray
    test: pd.DataFrame
    seed: int
    cores: int
    deadline: float  # in Unix time, for the whole process
    seconds: float  # the whole budget
    folder: Path  # for the peer's own files

    @property
    def categorical(self) -> list[str]:
        return list(self.train.select_dtypes("category").columns)


def read_labels(folder: Path, split: str) -> np.ndarray:
    label = Description.read(folder).label
    return pd.read_parquet(folder / f"{split}.parquet", columns=[label])[label].to_numpy()


def read_features(folder: Path) -> list[pd.DataFrame]:
    """Categories are those of the training rows. A blank is one of them, and a new value is missing."""
    about = Description.read(folder)
    splits = [pd.read_parquet(folder / f"{split}.parquet") for split in SPLITS]
    train = splits[0]
    known = {name: pd.Index(train[name].fillna("").unique()) for name in about.categorical + about.lists}
    items = {name: _items(train[name]).value_counts().index[:_COMMON_ITEMS] for name in about.lists}
    return [_features(rows, about, known, items) for rows in splits]


def _features(
    rows: pd.DataFrame, about: Description, known: dict[str, pd.Index], items: dict[str, pd.Index]
) -> pd.DataFrame:
    """A list is a category as a whole, and also a flag for each common item."""
    columns = {name: rows[name].astype(float) for name in about.numeric}
    for name, values in known.items():
        codes = values.get_indexer(rows[name].fillna(""))
        columns[name] = pd.Categorical.from_codes(codes, range(len(values)))
    for name, common in items.items():
        found = _items(rows[name])
        for number, item in enumerate(common):
            columns[f"{name}_{number}"] = rows.index.isin(found.index[found == item]).astype("int8")
    if about.time:
        columns[f"{about.time}_hour"] = rows[about.time].dt.hour
        columns[f"{about.time}_weekday"] = rows[about.time].dt.day_of_week
    return pd.DataFrame(columns)


def _items(lists: pd.Series) -> pd.Series:
    return lists.dropna().str.split(LIST_SEPARATOR, regex=False).explode()
