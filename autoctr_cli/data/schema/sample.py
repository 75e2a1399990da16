"""The first training rows of a log, and what they show of how its cells are spelt."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.schema import times
from autoctr_cli.data.schema.inference import are_calendar_times
from autoctr_cli.data.schema.keys import are_codes
from autoctr_cli.data.schema.list_forms import are_in_brackets
from autoctr_cli.data.schema.splits import TRAIN, Log
from autoctr_cli.data.schema.time_numbers import have_short_years

_ROWS = 100_000
_TIME_ROWS = 10_000
_LIST_ITEMS = 2_000_000  # of one column, since a vector may have a thousand


@dataclass(frozen=True)
class Sample:
    """Each column's keys, and the type that its file gave it."""

    keys: dict[str, pa.Array]
    types: dict[str, pa.DataType]
    na_codes: tuple[str, ...]

    @classmethod
    def of(cls, log: Log, columns: Sequence[str]) -> "Sample":
        parts: dict[str, list[pa.Array]] = {name: [] for name in columns}
        seen, types, dialect = 0, {}, log.dialect
        literal = replace(dialect, na_codes=tuple(parts))
        for chunk, splits in log.whole_rows(columns, train_only=True) if columns else ():
            chunk = replace(chunk.where(splits == TRAIN), dialect=literal)
            for name, part in parts.items():
                types[name], rows = chunk.columns[name].type, _ROWS - seen
                if lists.is_list(chunk.columns[name]):
                    rows = min(rows, len(chunk) * _LIST_ITEMS // (len(chunk.columns[name].flatten()) + 1) + 1)
                part.append(cells.keys(chunk.part(0, rows), name))
            if (seen := seen + len(chunk)) >= _ROWS:
                break
        keys = {name: pa.chunked_array(part, pa.string()).combine_chunks() for name, part in parts.items()}
        with_na = [name for name, each in keys.items() if pc.equal(each, "NA").true_count]
        # Without empty cells beside it, NA may be how this file writes those.
        codes = tuple(
            name for name in with_na if pc.equal(keys[name], "").true_count and are_codes(keys[name])
        )
        keys |= {name: cells.tidied(keys[name], dialect, name) for name in with_na if name not in codes}
        return cls(keys, types, codes)

    def prints_lists(self, column: str) -> bool:
        """Whether its lists are text in brackets."""
        return self.types.get(column) == pa.string() and are_in_brackets(self.keys[column])

    def spelling(self, dialect: Dialect, timed: Collection[str]) -> Dialect:
        """With what the sample shows of the codes, and of the times in the `timed` columns."""
        short = tuple(name for name in timed if have_short_years(self.keys[name]))
        dated = (name for name in timed if are_calendar_times(self.keys[name][:_TIME_ROWS]))
        forms = {name: form for name in dated if (form := times.form_of(self.keys[name], dialect))}
        return replace(dialect, na_codes=self.na_codes, short_years=short, time_forms=forms)
