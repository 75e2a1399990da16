"""Write a data set once, as the flat files that the tools read."""

import json
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from autoctr_cli.core.files import replacing, write_file
from peers.description import FILE, SPLITS
from peers.sources import SOURCES


def prepare(name: str, source: Path, folder: Path) -> None:
    """The description is written last, so it marks a finished folder."""
    if (folder / FILE).exists():
        return
    about, splits = SOURCES[name](source)
    for split, rows in zip(SPLITS, splits, strict=True):
        numbers = {column: pd.to_numeric(rows[column]) for column in about.numeric}
        flat = rows[about.columns].assign(**numbers).astype({about.label: "int8"})
        with replacing(folder / f"{split}.parquet") as file:
            flat.to_parquet(file, index=False)
    write_file(folder / FILE, json.dumps(asdict(about), indent=2) + "\n")
