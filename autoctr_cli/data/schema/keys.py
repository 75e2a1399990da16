"""Each row's time and user. No model reads them: they say which rows belong together."""

import numpy as np
import pandas as pd

from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times

NO_KEY = 0


def row_times(chunk: Chunk, column: str) -> np.ndarray:
    """float64 in the order that splits a log, which for real times is Unix time. NaN where there is none."""
    found = np.take(*cells.by_value(chunk, column, lambda part, name: times.seconds(part, name, True)))
    return np.where(np.isfinite(found), found, np.nan)


def row_keys(chunk: Chunk, column: str) -> np.ndarray:
    """A uint64 hash of each cell, or NO_KEY for an empty one. Unlike ids, these tell rare values apart."""
    values, codes = cells.by_value(chunk, column, cells.keys)
    text = values.to_numpy(zero_copy_only=False)
    return np.where(text == "", np.uint64(NO_KEY), pd.util.hash_array(text, categorize=False))[codes]
