"""Generate the data of `dataset=demo`: a synthetic click log whose true click probabilities are known."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit

from autoctr_cli.core.metrics import row_losses
from autoctr_cli.core.seeds import stream

LABEL = "clicked"
NEW_ROWS_FILE = "new-rows.csv"  # unlabelled rows, to try `predict` on

_NEW_ROW_COUNT = 1000
_CHUNK_ROWS = 200_000  # so many rows are generated and written at a time

_CARDINALITIES = {"user": 2000, "ad": 300, "site": 60, "region": 20, "device": 5, "slot": 4}
_INTERACTIONS = (("user", "ad"), ("ad", "site"), ("region", "device"))
_RANK = 3  # the length of the latent vectors whose dot products are the interactions
_ZIPF_EXPONENT = 1.1  # a few values of each category are common, and many are rare
_MISSING_CATEGORY_SHARE = 0.02
_MISSING_PRICE_SHARE = 0.1


class _TrueModel:
    """The model that generates the clicks: a factorisation machine, plus nonlinear effects of the numbers."""

    def __init__(self) -> None:
        rng = stream(0, "demo world")
        # The last entry of each column stands for a missing value.
        self._effects = {name: rng.normal(0, 0.35, size + 1) for name, size in _CARDINALITIES.items()}
        self._factors = {name: rng.normal(0, 0.7, (size + 1, _RANK)) for name, size in _CARDINALITIES.items()}

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[pa.Table, np.ndarray]:
        """Return labelled rows, and their true logits [rows], which depend only on what the rows show."""
        ids = {}
        categorical = {}
        for name, size in _CARDINALITIES.items():
            popularity = 1 / np.arange(1, size + 1) ** _ZIPF_EXPONENT
            missing = rng.random(rows) < _MISSING_CATEGORY_SHARE
            ids[name] = np.where(missing, size, rng.choice(size, rows, p=popularity / popularity.sum()))
            categorical[name] = pa.array(np.char.add(name[0], ids[name].astype(str)), mask=missing)
        price = np.round(rng.lognormal(3, 0.8, rows), 2)
        views = rng.geometric(0.15, rows) - 1
        quality = np.round(rng.normal(size=rows), 3)
        no_price = rng.random(rows) < _MISSING_PRICE_SHARE
        log_price = np.where(no_price, 0, np.log(price) - 3)
        factors = {name: self._factors[name][ids[name]] for name in ids}
        logits = (
            -1.4
            + sum(self._effects[name][ids[name]] for name in ids)
            + sum((factors[first] * factors[second]).sum(1) for first, second in _INTERACTIONS)
            - 0.5 * log_price
            + 0.5 * np.sin(1.5 * np.log1p(views))
            + 0.8 * quality * factors["slot"][:, 0]
            + 0.4 * quality * log_price
        )
        clicked = (rng.random(rows) < expit(logits)).astype(np.int8)
        numeric = {"price": pa.array(price, mask=no_price), "views": views, "quality": quality}
        return pa.table({LABEL: clicked, **categorical, **numeric}), logits


def write_demo(folder: Path, rows: int) -> tuple[dict[str, list[Path]], dict[str, float]]:
    """Write `rows` rows into a folder as three CSV files, split 80/10/10, and some more as NEW_ROWS_FILE.

    Return the files by their `dataset` key, such as `valid_path`, and each split's logloss under the true
    probabilities, which no model can be expected to beat.
    """
    model = _TrueModel()
    held_out = rows // 10
    sizes = {"train": rows - 2 * held_out, "valid": held_out, "test": held_out}
    files = {}
    best_logloss = {}
    for split, count in sizes.items():
        path = folder / f"{split}.csv"
        files["path" if split == "train" else f"{split}_path"] = [path]
        best_logloss[split] = _write_split(model, path, count, stream(0, "demo", split))
    new_rows, _ = model.draw(_NEW_ROW_COUNT, stream(0, "demo", "new"))
    pyarrow.csv.write_csv(new_rows.drop_columns(LABEL), folder / NEW_ROWS_FILE)
    return files, best_logloss


def _write_split(model: _TrueModel, path: Path, rows: int, rng: np.random.Generator) -> float:
    """Write a CSV file of so many rows, and return their logloss under the true probabilities."""
    total_loss = 0.0
    with path.open("wb") as file:
        for start in range(0, rows, _CHUNK_ROWS):
            table, logits = model.draw(min(_CHUNK_ROWS, rows - start), rng)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=start == 0))
            total_loss += float(row_losses(table[LABEL].to_numpy(), logits).sum())
    return total_loss / rows
