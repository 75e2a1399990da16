"""Stream a data set's rows as training, validation and test chunks."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from autoctr_cli.data.reader import Chunk, read_chunks
from autoctr_cli.data.spec import DatasetSpec
from autoctr_cli.seeds import stream

SPLITS = ("train", "valid", "test")
_HELD_OUT_SHARE = 0.1


def split_chunks(
    spec: DatasetSpec, files: dict[str, list[Path]], columns: Sequence[str], train_only: bool = False
) -> Iterator[tuple[str, Chunk]]:
    """Each split that has no files of its own takes a random tenth of the rows at `path`."""
    carved = [split for split in SPLITS[1:] if f"{split}_path" not in files]
    wanted = [spec.label, *columns]
    rng = stream(spec.split_seed, "split")
    for path in files["path"]:
        for chunk in read_chunks(path, spec.dialect, wanted):
            # One draw per row, so the split does not depend on how the file is cut into chunks.
            lot = np.minimum(rng.random(len(chunk)) // _HELD_OUT_SHARE, len(carved))
            for number, split in enumerate([*carved, "train"]):
                if (split == "train" or not train_only) and (lot == number).any():
                    yield split, chunk.where(lot == number)
    for split in () if train_only else SPLITS[1:]:
        for path in files.get(f"{split}_path", []):
            for chunk in read_chunks(path, spec.dialect, wanted):
                yield split, chunk
