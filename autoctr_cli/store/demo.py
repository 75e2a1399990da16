"""A synthetic click log whose true click probabilities are known."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit

from autoctr_cli.core.metrics import row_losses
from autoctr_cli.core.seeds import stream

LABEL = "clicked"
NEW_ROWS_FILE = "new-rows.csv"
_CARDINALITIES = {"user": 2000, "ad": 300, "site": 60, "region": 20, "device": 5, "slot": 4}
_INTERACTIONS = (("user", "ad"), ("ad", "site"), ("region", "device"))
_RANK = 3
_CHUNK_ROWS = 200_000


class _World:
    """Fixed effects of each value, and low-rank interactions between some pairs of columns."""

    def __init__(self) -> None:
        rng = stream(0, "demo world")
        # The last entry of each column stands for a missing value.
        self._effects = {name: rng.normal(0, 0.35, size + 1) for name, size in _CARDINALITIES.items()}
        self._factors = {name: rng.normal(0, 0.7, (size + 1, _RANK)) for name, size in _CARDINALITIES.items()}

    def draw(self, rows: int, rng: np.random.Generator) -> tuple[pa.Table, np.ndarray]:
        """Labelled rows and their true logits, which depend only on what the rows show."""
        ids, columns = {}, {}
        for name, size in _CARDINALITIES.items():
            zipf = 1 / np.arange(1, size + 1) ** 1.1
            missing = rng.random(rows) < 0.02
            ids[name] = np.where(missing, size, rng.choice(size, rows, p=zipf / zipf.sum()))
            columns[name] = pa.array(np.char.add(name[0], ids[name].astype(str)), mask=missing)
        price = np.round(rng.lognormal(3, 0.8, rows), 2)
        views = rng.geometric(0.15, rows) - 1
        quality = np.round(rng.normal(size=rows), 3)
        no_price = rng.random(rows) < 0.1
        log_price = np.where(no_price, 0, np.log(price) - 3)
        logits = (
            -1.4
            + sum(self._effects[name][ids[name]] for name in ids)
            + sum((self._factors[a][ids[a]] * self._factors[b][ids[b]]).sum(1) for a, b in _INTERACTIONS)
            - 0.5 * log_price
            + 0.5 * np.sin(1.5 * np.log1p(views))
            + 0.8 * quality * self._factors["slot"][ids["slot"], 0]
            + 0.4 * quality * log_price
        )
        clicked = (rng.random(rows) < expit(logits)).astype(np.int8)
        numeric = {"price": pa.array(price, mask=no_price), "views": views, "quality": quality}
        return pa.table({LABEL: clicked, **columns, **numeric}), logits


def write_demo(folder: Path, rows: int) -> tuple[dict[str, list[Path]], dict[str, float]]:
    """Write three splits and some unlabelled rows. Returns the files and each split's best logloss."""
    world, files, best_logloss = _World(), {}, {}
    held_out = rows // 10
    sizes = {"train": rows - 2 * held_out, "valid": held_out, "test": held_out}
    for split, count in sizes.items():
        key = "path" if split == "train" else f"{split}_path"
        files[key] = [folder / f"{split}.csv"]
        best_logloss[split] = _write_split(world, files[key][0], count, stream(0, "demo", split))
    new_rows, _ = world.draw(1000, stream(0, "demo", "new"))
    pyarrow.csv.write_csv(new_rows.drop_columns(LABEL), folder / NEW_ROWS_FILE)
    return files, best_logloss


def _write_split(world: _World, path: Path, rows: int, rng: np.random.Generator) -> float:
    loss = 0.0
    with path.open("wb") as file:
        for start in range(0, rows, _CHUNK_ROWS):
            table, logits = world.draw(min(_CHUNK_ROWS, rows - start), rng)
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not start))
            loss += float(row_losses(table[LABEL].to_numpy(), logits).sum())
    return loss / rows
