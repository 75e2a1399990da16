"""Match the keys of a join by their meaning: `30` is `030`, and a date is the timestamp of its midnight."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect, TimeForm
from autoctr_cli.core.checked import Checked
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.day_order import year_comes_last
from autoctr_cli.data.schema.inference import spells_times
from autoctr_cli.data.schema.keys import are_unreadable, as_moments, row_keys

PADDED = r"0+([0-9]{1,18})"  # a number that an int64 holds, after some zeros

_PADDED = re.compile(PADDED)


@dataclass(frozen=True)
class KeyReading(Checked):
    """How one column of a join's key is normalised, in the log and in the side table alike.

    Keys of the kind `text` match as they are, `number` ignores leading zeros, and `time` compares instants.

    >>> reading = KeyReading.of("shop", pa.array(["030"]), pa.array(["30", "31"]), Dialect("click"))
    >>> reading.kind, reading.normalise_key("030")
    ('number', '30')
    """

    kind: Literal["text", "number", "time"] = "text"
    time_form: TimeForm | None = None  # if the keys are times, what those of the log say about their zone

    @classmethod
    def of(cls, name: str, in_log: pa.Array, in_side: pa.Array, dialect: Dialect) -> "KeyReading":
        """Choose the reading of the column `name`.

        `in_log` is a sample of the log's keys, and `in_side` holds all the distinct keys of the side table.
        """
        if spells_times(name, in_log) or spells_times(name, in_side):
            # Dates such as 01/02/2024 that match as they are need no order of day and month.
            match_as_text = year_comes_last(in_log) and pc.is_in(in_log, in_side).true_count
            return cls() if match_as_text else cls("time", times.form_of(in_log, dialect))
        has_numbers = pc.ascii_is_decimal(in_side).true_count
        # If the side table has both 30 and 030, they are different keys.
        zeros_matter = len(_unpadded(in_side).unique()) < len(in_side)
        return cls("number") if has_numbers and not zeros_matter else cls()

    def keys(self, chunk: Chunk, column: str) -> pa.Array:
        """Return text that is equal for equal keys. A time becomes its microseconds since 1970."""
        text = cells.keys(with_na_as_key(chunk, [column]), column)
        if self.kind == "text":
            return text
        if self.kind == "number":
            return _unpadded(text)
        dialect = times.comparing(chunk.dialect, column, self.time_form)
        seconds = times.seconds(replace(chunk, dialect=dialect), column)
        no_time = np.isnan(seconds) | are_unreadable(seconds)
        moments = pa.array(as_moments(np.where(no_time, 0, seconds))).cast(pa.string())
        return pc.if_else(no_time, text, moments)

    def hashes(self, chunk: Chunk, column: str) -> np.ndarray:
        """Return a uint64 hash [rows] of each row's normalised key, with NO_KEY for an empty cell."""
        return row_keys(chunk, column, self.keys)

    def normalise_key(self, key: str) -> str:
        """Return what `keys` gives for one tidied key that is not a time, without the cost of Arrow."""
        padded = self.kind == "number" and _PADDED.fullmatch(key)
        return padded[1] if padded else key


def with_na_as_key(chunk: Chunk, keys: Sequence[str]) -> Chunk:
    """Return the chunk with `NA` as an ordinary value of these columns, so that it can find Namibia."""
    return replace(chunk, dialect=replace(chunk.dialect, na_codes=tuple(keys)))


def _unpadded(text: pa.Array) -> pa.Array:
    """Strip the leading zeros of the cells that are whole numbers."""
    if not pc.starts_with(text, "0").true_count:
        return text
    return pc.replace_substring_regex(text, f"^{PADDED}$", r"\1")
