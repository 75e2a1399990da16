"""The Parquet files beside `encoder.json`, whose version they share: its vocabulary and its side tables."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import replacing

SIDE_FILE = "side-{}.parquet"
# The columns by which a side table finds its rows. No column of a user's file has these names.
HASH = ""
MOMENT = " "
KEY = "  "
END = "   "
CONTENT = "    "  # in a table of events, a hash of all the other cells of an event

_PROFILES_FILE = "profiles.parquet"


def write_table(path: Path, table: pa.Table) -> None:
    """Write a table as Parquet."""
    with replacing(path) as file:
        pyarrow.parquet.write_table(table, file, compression="zstd", write_page_checksum=True)


def read_table(path: Path) -> pa.Table:
    """Read a Parquet file, or raise a `UserError` that says that it is missing or damaged."""
    try:
        with pyarrow.parquet.ParquetFile(path, page_checksum_verification=True) as file:
            return file.read().combine_chunks()
    except (OSError, pa.ArrowException) as error:
        raise UserError(f"{path} is missing or damaged: {error}.") from None


def read_side_table(folder: Path, number: int) -> pa.Table:
    """Return the table of an encoder's join with this number."""
    path = folder / SIDE_FILE.format(number)
    if not path.exists() and (folder / _PROFILES_FILE).exists():
        return _as_side_table(read_table(folder / _PROFILES_FILE))
    return read_table(path)


def _as_side_table(profiles: pa.Table) -> pa.Table:
    """Versions up to 4 kept KDD's user profiles as numbers, and took the first row of each `UserID`."""
    from autoctr_cli.core.hashing import hash_keys, hash_texts  # these load numba

    users, firsts = np.unique(profiles["UserID"].to_numpy(), return_index=True)
    firsts = firsts[~np.isnan(users)]
    cells = {name: _as_keys(profiles[name].to_numpy()[firsts]) for name in profiles.column_names}
    keys = cells.pop("UserID")
    _, offsets, content = keys.buffers()
    key_hashes = hash_texts(
        np.frombuffer(content, np.uint8), np.frombuffer(offsets, np.int32, len(keys) + 1).astype(np.int64)
    )
    hashes = hash_keys(key_hashes[:, None], np.arange(1))
    untimed = np.full(len(keys), np.iinfo(np.int64).max)
    table = pa.table({HASH: hashes, MOMENT: untimed, KEY: keys} | cells)
    return table.take(np.argsort(hashes)).combine_chunks()


def _as_keys(numbers: np.ndarray) -> pa.Array:
    """Spell 7.0 as 7, and a missing number as the empty key."""
    text = pa.array(numbers, from_pandas=True).cast(pa.string()).fill_null("")
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
    whole = pa.array(np.where(is_whole, numbers, 0).astype(np.int64)).cast(pa.string())
    return pc.if_else(is_whole, whole, text)
