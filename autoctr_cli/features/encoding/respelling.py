"""Write new rows' categories as training had them, where a tool on the way has changed their spelling."""

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.io.text import may_hold
from autoctr_cli.data.io.values import EXACT_INTEGERS
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.data.schema.join_keys import as_keys
from autoctr_cli.data.schema.keys import combined, row_keys
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.memory.memory import Memory

Remarks = dict[tuple[str, str], str]  # a message for each column and kind of finding

TRUTHS = ("false", "0", "no", "f", "n"), ("true", "1", "yes", "t", "y")
_TIDY = re.compile(r"(?!0E-|0\d+$)[\w:/=-]+", re.ASCII)
_NARROW_ERRORS = {pa.float16(): 2**-10, pa.float32(): 2**-23}
_FLOAT_ERROR = 1e-15  # pandas' fast parser is off by a few last bits
_SPREADSHEET_DIGITS = 6
_LONG_ID = 2**24  # from here on, a float may stand for several whole numbers
_PADDED_VALUES = 5  # that it takes to tell that all codes have one length


class Respeller:
    """Every new row passes it, from a file or a frame, before it is joined and encoded."""

    def __init__(self, encoder: Encoder, memory: Memory | None = None) -> None:
        fields = [v for v in encoder.categorical if v.name not in encoder.dated]
        tables = [(table.link.keys, table.exact_hashes) for table in encoder.joins.tables]
        self._linking = [
            *encoder.dialect.na_codes,
            *(key for t in encoder.joins.tables for key in t.link.keys),
        ]
        if memory:
            stored = zip(memory.design.all_features, memory.tables, strict=True)
            tables += [(feature.reads().key, table.hashes) for feature, table in stored]
        spellings = {
            v.name: _Spellings(v, v.name in encoder.numbers, [x for key, x in tables if key == (v.name,)])
            for v in fields
        }
        self._columns = {
            v.name: _Column(spellings[v.name], cells.list_separator(encoder.dialect, v.name))
            for v in fields
            if v.reading.kind == "list"
        }
        self._columns |= {v.name: _Column(spellings[v.name]) for v in fields if v.reading.kind == "category"}
        for each in encoder.derived.sequences:
            if each.of in spellings:
                self._columns[each.name] = _Column(spellings[each.of], each.separator)
        self._spellings = spellings
        self._single_valued = _single_valued(encoder)

    def respell(self, chunk: Chunk, remarks: Remarks) -> Chunk:
        chunk = self._unwrapped(chunk)
        present = (name for name in self._columns if name in chunk.columns)
        keyed = as_keys(chunk, self._linking)  # or a key NA would be lost before it has found its side row
        found = {name: self._columns[name].respell(keyed, name, remarks) for name in present}
        return replace(chunk, columns=chunk.columns | found)

    def keeps(self, name: str, cell: str) -> bool:
        """True only if the cell of a category is its own key and stays so, which takes no Arrow to tell."""
        return (
            bool(_TIDY.fullmatch(cell))
            and cell not in cells.SPELLINGS
            and self._columns[name].known.keeps(cell)
        )

    def _unwrapped(self, chunk: Chunk) -> Chunk:
        """Read ["u3"] as u3 in the columns that had one value in each training row."""
        for name, column in chunk.columns.items():
            if name in self._single_valued and cells.has_lists(column):
                known = self._spellings.get(name)
                if not (known and known.has_lists):
                    chunk = replace(chunk, columns=chunk.columns | {name: cells.single_values(chunk, name)})
        return chunk


def _single_valued(encoder: Encoder) -> set[str]:
    """Return the columns that a model reads as one value, and not as a list, a sequence or a vector."""
    several = {field.name for field in encoder.categorical if field.reading.kind == "list"}
    several.update(sequence.name for sequence in encoder.derived.sequences)
    several.update(name for name, width in encoder.numbers.items() if width > 1)
    return {*encoder.columns, *encoder.joins.columns} - several


@dataclass(frozen=True)
class _Column:
    """A column of known values, or of lists of them."""

    known: "_Spellings"
    separator: str | None = None

    def respell(self, chunk: Chunk, name: str, remarks: Remarks) -> pa.Array:
        if self.separator is None:
            keys, codes = cells.by_value(chunk, name, cells.keys)
            found = self._matched(chunk, name, keys, remarks)
            # Where text repeats, encoding is spared finding the distinct cells again.
            if found is keys and (len(keys) == len(chunk) or chunk.columns[name].type != pa.string()):
                return chunk.columns[name]
            return (
                pa.DictionaryArray.from_arrays(codes, found, safe=False)
                if len(found) < len(chunk)
                else found.take(codes)
            )
        items, rows = cells.items(
            replace(chunk, dialect=replace(chunk.dialect, list_separator=self.separator)), name
        )
        coded = pc.dictionary_encode(items)
        keys = coded.dictionary
        if (found := self._matched(chunk, name, keys, remarks)) is keys:
            return chunk.columns[name]
        return lists.gathered(found.take(coded.indices), rows, len(chunk))

    def _matched(self, chunk: Chunk, name: str, keys: pa.Array, remarks: Remarks) -> pa.Array:
        """`keys` itself if none of them changes."""
        kind = chunk.columns[name].type
        while hasattr(kind, "value_type"):
            kind = kind.value_type
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            changes = self.known.of_numbers(keys, kind, chunk)
        else:
            changes = self.known.of_rounded(keys, chunk)
        if not (changes := self.known.unless_listed(self.known.of_variants(keys), chunk) | changes):
            return keys
        # A number or a truth value has no spelling that its user could mend.
        if kind in (pa.string(), pa.large_string()):
            written, known = next(iter(changes.items()))
            remarks[name, "spelling"] = (
                f"{chunk.path}, column {name!r}: values such as {written[:60]!r} are read as training "
                f"spelt them, {known[:60]!r}."
            )
        return pc.coalesce(pa.array(changes.values()).take(pc.index_in(keys, pa.array(changes.keys()))), keys)


class _Spellings:
    """What a vocabulary's values may have become. Each method maps some keys to the value that they mean."""

    def __init__(self, vocabulary: Vocabulary, is_numeric: bool, listed: Sequence[np.ndarray]) -> None:
        self._vocabulary, self._values, self._is_numeric = vocabulary, vocabulary.values, is_numeric
        self._listed = listed  # the sorted hashes of side tables and counts, which have rare values too

    def unless_listed(self, changes: dict[str, str], chunk: Chunk) -> dict[str, str]:
        if not (changes and self._listed):
            return changes
        name, count = self._vocabulary.name, len(changes)
        keys = replace(chunk, rows=np.arange(count), columns={name: pa.array(changes.keys())})
        hashes = combined(count, [row_keys(keys, name)])
        listed = sum(x.searchsorted(hashes, "right") - x.searchsorted(hashes) for x in self._listed)
        return dict(itertools.compress(changes.items(), np.equal(listed, 0)))

    def keeps(self, key: str) -> bool:
        """Whether a key of plain ASCII is known, or else like nothing that is."""
        index, form = self._vocabulary.index, key.lower()
        alike = form in index or form in self._unusual or form in self._truths or len(key) < self._width
        return key in index or not alike

    def of_variants(self, keys: pa.Array) -> dict[str, str]:
        """TV for tv, 501 for 00501 and 1 for true. Only a key that is not known itself is matched."""
        if len(keys) == 1 and self._vocabulary.ids(keys)[0] != UNKNOWN:
            return {}
        plain = _plain(keys)
        if not (self._unusual or self._truths):
            odd = pc.not_equal(plain, keys)
            keys, plain = keys.filter(odd), plain.filter(odd)
        if not len(keys) or not (unseen := self._vocabulary.ids(keys) == UNKNOWN).any():
            return {}
        keys, plain, changes = keys.filter(unseen), plain.filter(unseen), {}
        known = self._vocabulary.ids(plain) != UNKNOWN
        short = pc.binary_length(keys).to_numpy() < self._width
        likely = known | short | pc.is_in(plain, self._forms).to_numpy(False)  # most are simply new
        keys, plain = keys.filter(likely), plain.filter(likely)
        for key, form, is_known in zip(
            keys.to_pylist(), plain.to_pylist(), known[likely].tolist(), strict=True
        ):
            alike = [form] * is_known + self._unusual.get(form, [])
            if len(alike) == 1 or (alike and key == form and key.isdecimal()):
                changes[key] = alike[0]
            elif form in self._truths:
                changes[key] = self._truths[form]
            elif key.isdecimal() and len(key) < self._width:  # a rare code may be in a memory or a side table
                changes[key] = key.zfill(self._width)
        return changes

    def of_numbers(self, keys: pa.Array, kind: pa.DataType, chunk: Chunk) -> dict[str, str]:
        """Match typed numbers by their value. Floats hold fractions and long ids only roughly."""
        keys = keys.filter(pc.not_equal(keys, ""))
        numbers = keys.cast(pa.float64()).to_numpy()
        has_fraction = numbers != np.floor(numbers)
        is_long = np.abs(numbers) >= (_LONG_ID if kind in _NARROW_ERRORS else EXACT_INTEGERS)
        rough = (has_fraction | (is_long & pa.types.is_floating(kind))) & np.isfinite(numbers)
        errors = np.full(len(numbers), _NARROW_ERRORS.get(kind, _FLOAT_ERROR))
        # `to_dict` and `to_json` widen a float32, which leaves the last bits of its mantissa empty.
        was_float32 = has_fraction & (numbers.view(np.int64) % 2**29 == 0)
        errors[was_float32] = np.maximum(errors[was_float32], _NARROW_ERRORS[pa.float32()])
        return self._nearest(keys.filter(rough).to_pylist(), (np.abs(numbers) * errors)[rough], chunk, False)

    def of_rounded(self, keys: pa.Array, chunk: Chunk) -> dict[str, str]:
        """7.30001E+18, as a spreadsheet or a float writes a long id."""
        if not may_hold(keys, b"+."):
            return {}
        keys = keys.filter(pc.match_substring_regex(keys, cells.ROUNDED))
        unseen = keys.filter(self._vocabulary.ids(keys) == UNKNOWN).to_pylist()
        texts = [text for text in unseen if np.isfinite(float(text))]
        return self._nearest(texts, np.array(list(map(_rounding, texts))), chunk, True)

    def _nearest(self, keys: Sequence[str], margins: np.ndarray, chunk: Chunk, whole: bool) -> dict[str, str]:
        changes = {}
        for key, margin in zip(keys, margins, strict=True):
            (values, texts), number = self._numbers, float(key)
            span = slice(values.searchsorted(number - margin), values.searchsorted(number + margin, "right"))
            near = [text for text in texts[span].to_pylist() if not whole or text.lstrip("+").isdecimal()]
            if key in near and all(not text.isdecimal() or int(text) == float(text) for text in near):
                continue  # the training files had floats too
            if len({text.lstrip("+0") for text in near}) > 1 and abs(number) >= _LONG_ID:
                raise UserError(
                    f"{chunk.path}, column {self._vocabulary.name!r}: {key if whole else number} has lost "
                    f"digits, and may be {near[0]} or {near[1]}. Keep the column as text, as pandas does "
                    "with dtype=str."
                )
            if near and key not in near:
                changes[key] = near[0]
        return changes

    @functools.cached_property
    def has_lists(self) -> bool:
        """Whether training took some whole lists for categories."""
        if pc.match_substring_regex(self._values, lists.QUOTED_LIST).true_count:
            return True
        return pc.match_substring_regex(self._values, lists.BRACKETS).true_count > len(self._values) / 2

    @functools.cached_property
    def _unusual(self) -> dict[str, list[str]]:
        """The values that are not their own plain form, by that form, commonest first."""
        plain, found = _plain(self._values), dict[str, list[str]]()
        odd = pc.not_equal(plain, self._values)
        for form, value in zip(
            plain.filter(odd).to_pylist(), self._values.filter(odd).to_pylist(), strict=True
        ):
            found.setdefault(form, []).append(value)
        return found

    @functools.cached_property
    def _forms(self) -> pa.Array:
        return pa.array([*self._unusual, *self._truths], pa.string())

    @functools.cached_property
    def _truths(self) -> dict[str, str]:
        """Of a column that holds nothing but the two truth values."""
        values = self._values[:5].to_pylist()
        sides = [[value for value in values if value.lower() in words] for words in TRUTHS]
        if self._is_numeric or not all(sides) or sum(map(len, sides)) < len(self._values):
            return {}
        return {word: side[0] for words, side in zip(TRUTHS, sides, strict=True) for word in words}

    @functools.cached_property
    def _width(self) -> int:
        """The length of codes that are all padded with zeros to the same, and otherwise 0."""
        lengths, values = pc.binary_length(self._values).unique(), self._values
        digits = len(values) >= _PADDED_VALUES and not pc.ascii_is_decimal(values).false_count
        return lengths[0].as_py() if digits and len(lengths) == 1 and self._unusual else 0

    @functools.cached_property
    def _numbers(self) -> tuple[np.ndarray, pa.Array]:
        """The values that can be read as numbers, in ascending order."""
        texts = self._values.filter(pc.match_substring_regex(self._values, cells.NUMBER, ignore_case=True))
        values = texts.cast(pa.float64()).to_numpy()
        order = np.argsort(values, kind="stable")
        return values[order], texts.take(order)


def _plain(keys: pa.Array) -> pa.Array:
    """In lower case, and a whole number without the sign and the zeros that reading it as one would lose."""
    keys = pc.utf8_lower(keys)
    if not (whole := pc.ascii_is_decimal(pc.ascii_ltrim(keys, "+"))).true_count:
        return keys
    return pc.if_else(whole, pc.ascii_lpad(pc.ascii_ltrim(keys, "+0"), 1, "0"), keys)


def _rounding(text: str) -> float:
    """How far a number may be from how it is written. Zeros at the end of its digits are left out."""
    digits, exponent = re.split("[eE]", text.replace(".", ""))
    return max(
        5 * 10.0 ** (min(int(exponent), 300) - max(len(digits), _SPREADSHEET_DIGITS)),
        float(text) * _FLOAT_ERROR,
    )
