"""Write a data set once, as the flat files that the tools read."""

import json
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from autoctr_cli.core.files import replacing, write_file
from peers.description import FILE, SPLITS
from peers.sources import SOURCES


def prepare(name: str, source: Path, folder: Path) -> None:
    """Convert the data set `name` from its original files in `source` into `folder`, unless that is done.

    The folder gets a Parquet file for each split and then the description, which so marks it as finished.
    """
    if (folder / FILE).exists():
        return
    description, splits = SOURCES[name](source)
    for split, rows in zip(SPLITS, splits, strict=True):
        numbers = {column: pd.to_numeric(rows[column]) for column in description.numeric}
        flat = rows[description.columns].assign(**numbers).astype({description.label: "int8"})
        with replacing(folder / f"{split}.parquet") as file:
            flat.to_parquet(file, index=False)
    write_file(folder / FILE, json.dumps(asdict(description), indent=2) + "\n")
