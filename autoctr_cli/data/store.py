"""An encoded data set on disk, read through memory maps that processes share."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.data.encoder import Encoded, Encoder
from autoctr_cli.data.splits import SPLITS
from autoctr_cli.errors import UserError
from autoctr_cli.files import read_document, write_document
from autoctr_cli.schema import Checked, parse, plain

FORMAT = 1
MIN_TRAIN_ROWS = 50
_ARRAYS = {"dense": "<f4", "bins": "u1", "ids": "<i4", "labels": "u1"}


@dataclass(frozen=True)
class SplitSize(Checked):
    rows: int
    clicks: int

    @property
    def click_rate(self) -> float:
        return self.clicks / self.rows


@dataclass(frozen=True)
class Summary(Checked):
    fingerprint: str
    splits: dict[str, SplitSize]
    best_logloss: dict[str, float] | None = None  # of the true probabilities, known for generated data


@dataclass(frozen=True, eq=False)
class Rows:
    """A split, or the part of it at the ascending positions `subset`."""

    features: Encoded
    all_labels: np.ndarray
    subset: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.all_labels if self.subset is None else self.subset)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return self.all_labels if self.subset is None else self.all_labels[self.subset]

    def take(self, positions: np.ndarray) -> Encoded:
        if self.subset is not None:
            positions = self.subset[positions]
        return Encoded(*(array.take(positions, axis=0) for array in self.features))

    def sample(self, rows: int | None, rng: np.random.Generator) -> "Rows":
        """About `rows` random rows with the click rate of the whole, and at least one of each class."""
        if rows is None or rows >= len(self):
            return self
        classes = (np.flatnonzero(self.labels == label) for label in (0, 1))
        parts = [rng.choice(c, max(1, round(len(c) * rows / len(self))), replace=False) for c in classes]
        chosen = np.sort(np.concatenate(parts))
        return replace(self, subset=chosen if self.subset is None else self.subset[chosen])


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.summary = parse(Summary, read_document(folder / "data.json", FORMAT), str(folder / "data.json"))
        self.encoder = Encoder.load(folder)

    def __reduce__(self) -> tuple[object, tuple[Path]]:
        """A worker is sent the folder alone, and opens it once."""
        return open_once, (self.folder,)

    def files(self) -> list[Path]:
        """What another machine needs in order to open it."""
        arrays = [self.folder / f"{split}.{array}" for split in SPLITS for array in _ARRAYS]
        return [*arrays, *self.folder.glob("*.json"), *self.folder.glob("*.parquet")]

    def rows(self, split: str) -> Rows:
        count, numeric = self.summary.splits[split].rows, len(self.encoder.numeric)
        shapes = [(count, numeric), (count, numeric), (count, len(self.encoder.categorical)), (count,)]
        *features, labels = (self._map(split, *array) for array in zip(_ARRAYS, shapes, strict=True))
        return Rows(Encoded(*features), labels)

    def _map(self, split: str, array: str, shape: tuple[int, ...]) -> np.ndarray:
        if 0 in shape:
            return np.empty(shape, _ARRAYS[array])
        path = self.folder / f"{split}.{array}"
        try:
            return np.asarray(np.memmap(path, _ARRAYS[array], "r", shape=shape))
        except (FileNotFoundError, ValueError):
            raise UserError(f"{path} is damaged. Delete {self.folder} to have it built again.") from None


@functools.lru_cache(maxsize=4)
def open_once(folder: Path) -> Store:
    return Store(folder)


def write_store(
    folder: Path,
    encoder: Encoder,
    chunks: Iterable[Mapping[str, Rows]],
    fingerprint: str,
    best_logloss: dict[str, float] | None,
) -> None:
    rows: Counter[str] = Counter()
    clicks: Counter[str] = Counter()
    with ExitStack() as stack:
        files = {s: [stack.enter_context((folder / f"{s}.{a}").open("wb")) for a in _ARRAYS] for s in SPLITS}
        for split, part in (item for chunk in chunks for item in chunk.items()):
            for file, array in zip(files[split], (*part.features, part.labels), strict=True):
                file.write(array.data)
            rows[split] += len(part)
            clicks[split] += int(part.labels.sum())
    if rows["train"] < MIN_TRAIN_ROWS:
        raise UserError(
            f"dataset.path gives {rows['train']} training rows; at least {MIN_TRAIN_ROWS} are needed."
        )
    for split in SPLITS:
        if not 0 < clicks[split] < rows[split]:
            raise UserError(
                f"The {split} split has {clicks[split]} clicks in {rows[split]} rows of column "
                f"{encoder.dialect.label!r}. Each split needs both classes: give more rows, "
                "or check dataset.label."
            )
    encoder.save(folder)
    sizes = {split: SplitSize(rows[split], clicks[split]) for split in SPLITS}
    write_document(folder / "data.json", FORMAT, plain(Summary(fingerprint, sizes, best_logloss)))
