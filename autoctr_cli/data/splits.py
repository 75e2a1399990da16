"""Stream a data set's rows, each with the split that it belongs to."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from autoctr_cli.data.reader import Chunk, read_chunks
from autoctr_cli.data.spec import DatasetSpec
from autoctr_cli.seeds import stream

SPLITS = ("train", "valid", "test")
TRAIN, _HELD_OUT = 0, (1, 2)  # positions in SPLITS
_HELD_OUT_SHARE = 0.1


def allotted_chunks(
    spec: DatasetSpec, files: dict[str, list[Path]], columns: Sequence[str], train_only: bool = False
) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Chunks with each row's position in SPLITS. `train_only` leaves out the held-out files.

    Each split that has no files of its own takes a random tenth of the rows at `path`.
    """
    own = {split: files.get(f"{SPLITS[split]}_path", []) for split in _HELD_OUT}
    lots = np.array([*(split for split, paths in own.items() if not paths), TRAIN], np.uint8)
    wanted = [spec.label, *columns]
    rng = stream(spec.split_seed, "split")
    for path in files["path"]:
        for chunk in read_chunks(path, spec.dialect, wanted):
            # One draw per row, so the split does not depend on how the file is cut into chunks.
            yield chunk, lots.take((rng.random(len(chunk)) // _HELD_OUT_SHARE).astype(int), mode="clip")
    for split in () if train_only else _HELD_OUT:
        for path in own[split]:
            for chunk in read_chunks(path, spec.dialect, wanted):
                yield chunk, np.full(len(chunk), split, np.uint8)
