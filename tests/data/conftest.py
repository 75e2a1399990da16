"""A small click log as rows of text, and ways to save and encode it."""

import itertools

import numpy as np
import pytest

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.data.schema.splits import SPLITS
from autoctr_cli.data.store.cache import prepare


@pytest.fixture
def table():
    """A header and 300 rows."""
    rng = np.random.default_rng(0)
    rows = [
        [
            str(int(rng.random() < 0.4)),
            "" if rng.random() < 0.1 else f"{rng.lognormal():.2f}",
            "" if rng.random() < 0.1 else str(100 + rng.integers(12)),
            str(rng.choice(["news", "mail", "café"])),
        ]
        for _ in range(300)
    ]
    return [["label", "price", "user_id", "site"], *rows]


@pytest.fixture
def save(tmp_path):
    numbers = itertools.count()

    def save(rows, name=None, separator=",", newline="\n", encoding="utf-8"):
        path = tmp_path / (name or f"log{next(numbers)}.csv")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes("".join(separator.join(row) + newline for row in rows).encode(encoding))
        return path

    return save


@pytest.fixture
def load(tmp_path):
    def load(path, **settings):
        paths = {key: str(value) for key, value in settings.items() if key.endswith("_path")}
        return prepare(DatasetSpec(path=str(path), **settings | paths), tmp_path / "cache")

    return load


@pytest.fixture
def arrays():
    """Everything that training would read from a store."""
    return lambda store: [(*rows.features, rows.labels) for rows in map(store.rows, SPLITS)]
