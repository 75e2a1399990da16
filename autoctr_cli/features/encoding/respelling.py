"""Restore the spelling that categories had in training, where a tool has changed it on the way to the model.

Spreadsheets, pandas and JSON turn `00501` into `501`, `1` into `true`, and a long id into `7.30001E+18`. Such
a value would silently count as unknown. It is therefore matched with the known value that it stands for.

The *plain form* of a key is what is left after such changes: lower case, and for a whole number no plus sign
and no leading zeros.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.io.text import may_hold
from autoctr_cli.data.io.values import EXACT_INTEGERS
from autoctr_cli.data.schema.fields import UNKNOWN
from autoctr_cli.data.schema.join_keys import with_na_as_key
from autoctr_cli.data.schema.keys import combine_hashes, row_keys
from autoctr_cli.features.encoding.columns import Vocabulary
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.memory.memory import Memory

# Warnings for the user, by (column, kind of warning). The key keeps each one from repeating for every chunk.
Remarks = dict[tuple[str, str], str]

# The lower-case spellings of false, and those of true.
TRUTHS = ("false", "0", "no", "f", "n"), ("true", "1", "yes", "t", "y")

# ASCII text that `cells.keys` has nothing to tidy in, and that is not a number with leading zeros.
_TIDY = re.compile(r"(?!0E-|0\d+$)[\w:/=-]+", re.ASCII)
_NARROW_ERRORS = {pa.float16(): 2**-10, pa.float32(): 2**-23}  # the relative rounding error of these types
_FLOAT_ERROR = 1e-15  # that of a float64, which allows for pandas' fast parser being off by a few last bits
_EXTRA_FLOAT64_BITS = 29  # a float64 has so many more bits of mantissa than a float32
_SPREADSHEET_DIGITS = 6  # the significant digits that a spreadsheet shows of a long number
_MAX_EXPONENT = 300  # a greater power of ten might overflow a float
_LONG_ID = 2**24  # from here on, one float32 stands for several whole numbers
_PADDED_VALUES = 5  # it takes so many values of one length to conclude that codes are padded with zeros
_MAX_TRUTH_VALUES = 5  # a column of truth values has at most so many spellings of them


class Respeller:
    """Rewrites the categories of new rows to the spelling that an encoder knows.

    All new rows pass through it before they are joined and encoded, whether they come from a file, a frame or
    a request. Values that the encoder knows as they are, and values that are simply new, stay unchanged.

    >>> from autoctr_cli.config.dialect import Dialect
    >>> from autoctr_cli.config.labels import Label
    >>> device = Vocabulary("device", pa.array(["TV", "phone"]), counts=np.array([9, 4]))
    >>> encoder = Encoder(Dialect("click"), (Label("click"),), numeric=(), categorical=(device,))
    >>> chunk = Chunk("new.csv", np.arange(3), {"device": pa.array(["tv", "PHONE", "car"])}, encoder.dialect)
    >>> Respeller(encoder).respell(chunk, remarks={}).columns["device"].to_pylist()
    ['TV', 'phone', 'car']
    """

    def __init__(self, encoder: Encoder, memory: Memory | None = None) -> None:
        """Prepare for an encoder's columns. Values that the model's `memory` has seen are left alone too."""
        join_keys = (key for table in encoder.joins.tables for key in table.link.keys)
        self._na_is_a_value = [*encoder.dialect.na_codes, *join_keys]
        self._single_valued = _single_valued(encoder)

        vocabularies = [
            field
            for field in encoder.categorical
            if field.name not in encoder.time_columns and field.reading.kind != "words"
        ]
        keyed_tables = _keyed_tables(encoder, memory)
        self._spellings: dict[str, _Spellings] = {}
        for vocabulary in vocabularies:
            name = vocabulary.name
            table_hashes = [hashes for key, hashes in keyed_tables if key == (name,)]
            self._spellings[name] = _Spellings(vocabulary, name in encoder.numbers, table_hashes)

        self._columns: dict[str, _Column] = {}
        for name in (field.name for field in vocabularies if field.reading.kind == "list"):
            self._columns[name] = _Column(self._spellings[name], cells.list_separator(encoder.dialect, name))
        for name in (field.name for field in vocabularies if field.reading.kind == "category"):
            self._columns[name] = _Column(self._spellings[name])
        for sequence in encoder.derived.sequences:
            if sequence.of in self._spellings:
                self._columns[sequence.name] = _Column(self._spellings[sequence.of], sequence.separator)

    def respell(self, chunk: Chunk, remarks: Remarks) -> Chunk:
        """Return the chunk with its categories respelt, and add a warning to `remarks` where text changed.

        A `UserError` is raised for an id that has lost so many digits that it could be several known ones.
        """
        chunk = self._unwrapped(chunk)
        # A join key NA must not be read as missing before it has had the chance to find its side row.
        keyed = with_na_as_key(chunk, self._na_is_a_value)
        respelt = {
            name: column.respell(keyed, name, remarks)
            for name, column in self._columns.items()
            if name in chunk.columns
        }
        return replace(chunk, columns=chunk.columns | respelt)

    def keeps(self, name: str, cell: str) -> bool:
        """Return True if a cell of the category `name` is surely its own key, and would not be respelt.

        This quick test needs no Arrow, so serving can skip `respell` for most cells. False only means that
        the cell has to go the long way.
        """
        return (
            bool(_TIDY.fullmatch(cell))
            and cell not in cells.SPELLINGS
            and self._columns[name].spellings.keeps(cell)
        )

    def _unwrapped(self, chunk: Chunk) -> Chunk:
        """Turn a list of one item, such as `["u3"]`, into that item where training had single values."""
        for name, column in chunk.columns.items():
            if name in self._single_valued and cells.has_lists(column):
                spellings = self._spellings.get(name)
                if not (spellings and spellings.has_lists):
                    chunk = replace(chunk, columns=chunk.columns | {name: cells.single_values(chunk, name)})
        return chunk


def _keyed_tables(encoder: Encoder, memory: Memory | None) -> list[tuple[tuple[str, ...], np.ndarray]]:
    """Return the key columns and the sorted key hashes of each side table and each table of the memory."""
    tables = [(table.link.keys, table.exact_hashes) for table in encoder.joins.tables]
    if memory:
        stored = zip(memory.design.all_features, memory.tables, strict=True)
        tables += [(feature.reads().key, table.hashes) for feature, table in stored]
    return tables


def _single_valued(encoder: Encoder) -> set[str]:
    """Return the columns that a model reads as one value, and not as a list, sequence, vector or text."""
    multi_valued = {field.name for field in encoder.categorical if field.reading.kind == "list"}
    multi_valued.update(sequence.name for sequence in encoder.derived.sequences)
    multi_valued.update(name for name, width in encoder.numbers.items() if width > 1)
    return {*encoder.columns, *encoder.joins.columns} - multi_valued - set(encoder.texts)


@dataclass(frozen=True)
class _Column:
    """A column to be respelt, whose cells are values of one vocabulary, or lists of them."""

    spellings: "_Spellings"
    separator: str | None = None  # the text between the items of a list, or None for single values

    def respell(self, chunk: Chunk, name: str, remarks: Remarks) -> pa.Array:
        """Return the cells of the chunk's column `name`, respelt."""
        if self.separator is None:
            return self._respell_values(chunk, name, remarks)
        return self._respell_lists(chunk, name, remarks, self.separator)

    def _respell_values(self, chunk: Chunk, name: str, remarks: Remarks) -> pa.Array:
        keys, codes = cells.by_value(chunk, name, cells.keys)
        respelt = self._respell_keys(chunk, name, keys, remarks)
        # Repeating text is passed on dictionary-encoded even if nothing changed. That spares the encoder
        # finding the distinct cells a second time.
        if respelt is keys and (len(keys) == len(chunk) or chunk.columns[name].type != pa.string()):
            return chunk.columns[name]
        if len(respelt) < len(chunk):
            return pa.DictionaryArray.from_arrays(codes, respelt, safe=False)
        return respelt.take(codes)

    def _respell_lists(self, chunk: Chunk, name: str, remarks: Remarks, separator: str) -> pa.Array:
        dialect = replace(chunk.dialect, list_separator=separator)
        items, item_rows = cells.items(replace(chunk, dialect=dialect), name)
        coded = pc.dictionary_encode(items)
        keys = coded.dictionary
        respelt = self._respell_keys(chunk, name, keys, remarks)
        if respelt is keys:
            return chunk.columns[name]
        return lists.gathered(respelt.take(coded.indices), item_rows, len(chunk))

    def _respell_keys(self, chunk: Chunk, name: str, keys: pa.Array, remarks: Remarks) -> pa.Array:
        """Return the respelt `keys` of the column `name`, or the very same object if none of them changes."""
        cell_type = chunk.columns[name].type
        while hasattr(cell_type, "value_type"):  # look inside lists and dictionaries
            cell_type = cell_type.value_type
        spellings = self.spellings
        if pa.types.is_floating(cell_type) or pa.types.is_decimal(cell_type):
            by_number = spellings.match_typed_numbers(keys, cell_type, chunk)
        else:
            by_number = spellings.match_rounded_ids(keys, chunk)
        changes = spellings.without_table_keys(spellings.match_variants(keys), chunk) | by_number
        if not changes:
            return keys
        # Only text gets a warning. A typed number or truth value has no spelling that the user could correct.
        if cell_type in (pa.string(), pa.large_string()):
            written, meant = next(iter(changes.items()))
            remarks[name, "spelling"] = (
                f"{chunk.path}, column {name!r}: some values are matched to their spelling in training, "
                f"such as {written[:SHOWN_CHARACTERS]!r} to {meant[:SHOWN_CHARACTERS]!r}."
            )
        replacements = pa.array(changes.values()).take(pc.index_in(keys, pa.array(changes.keys())))
        return pc.coalesce(replacements, keys)


class _Spellings:
    """Matches keys with the values of one vocabulary that they stand for.

    Each `match_...` method returns *changes*: a dict from a key as it is written to the key that is meant.
    """

    def __init__(self, vocabulary: Vocabulary, is_numeric: bool, table_hashes: Sequence[np.ndarray]) -> None:
        self._vocabulary = vocabulary
        self._values = vocabulary.values
        self._is_numeric = is_numeric  # whether the model reads the column as a number too
        self._table_hashes = table_hashes  # the sorted hashes of each table whose key is this column

    def keeps(self, key: str) -> bool:
        """Return whether a key that matches `_TIDY` is known as it is, or else resembles no known value."""
        index = self._vocabulary.index
        plain = key.lower()
        resembles_a_value = (
            plain in index
            or plain in self._values_by_plain_form
            or plain in self._truths
            or len(key) < self._padded_width
        )
        return key in index or not resembles_a_value

    def without_table_keys(self, changes: dict[str, str], chunk: Chunk) -> dict[str, str]:
        """Drop the changes of keys that a side table or the memory has just as they are written.

        Those tables also hold values that are too rare for the vocabulary.
        """
        if not (changes and self._table_hashes):
            return changes
        name = self._vocabulary.name
        written = replace(chunk, rows=np.arange(len(changes)), columns={name: pa.array(changes.keys())})
        hashes = combine_hashes(len(changes), [row_keys(written, name)])
        occurrences = sum(
            table.searchsorted(hashes, "right") - table.searchsorted(hashes) for table in self._table_hashes
        )
        return dict(itertools.compress(changes.items(), np.equal(occurrences, 0)))

    def match_variants(self, keys: pa.Array) -> dict[str, str]:
        """Match unknown keys that differ in case, leading zeros or the word for a truth value.

        For example, `tv` becomes `TV`, `501` becomes `00501`, and `true` becomes `1`.
        """
        changes = {}
        for key, plain, plain_is_known in self._possible_variants(keys):
            alike = self._values_by_plain_form.get(plain, [])
            if plain_is_known:
                alike = [plain, *alike]
            # A bare number may have lost any number of zeros, so it takes the commonest of several matches.
            if len(alike) == 1 or (alike and key == plain and key.isdecimal()):
                changes[key] = alike[0]
            elif plain in self._truths:
                changes[key] = self._truths[plain]
            elif key.isdecimal() and len(key) < self._padded_width:
                # The vocabulary lacks this code, but the memory or a side table may have it.
                changes[key] = key.zfill(self._padded_width)
        return changes

    def _possible_variants(self, keys: pa.Array) -> Iterable[tuple[str, str, bool]]:
        """Return the unknown keys that may be variants, each with its plain form and whether that is known.

        Most keys are either known or simply new. They are ruled out in Arrow, which is faster than Python.
        """
        if len(keys) == 1 and self._vocabulary.ids(keys)[0] != UNKNOWN:
            return ()
        plain = _plain_forms(keys)
        if not (self._values_by_plain_form or self._truths):
            # Every known value is plain, so a key that is plain too cannot be a variant of another.
            differs = pc.not_equal(plain, keys)
            keys = keys.filter(differs)
            plain = plain.filter(differs)
        if not len(keys):
            return ()
        is_unknown = self._vocabulary.ids(keys) == UNKNOWN
        if not is_unknown.any():
            return ()
        keys = keys.filter(is_unknown)
        plain = plain.filter(is_unknown)
        plain_is_known = self._vocabulary.ids(plain) != UNKNOWN
        is_short = pc.binary_length(keys).to_numpy() < self._padded_width
        has_a_match = pc.is_in(plain, self._matchable_forms).to_numpy(zero_copy_only=False)
        possible = plain_is_known | is_short | has_a_match
        return zip(
            keys.filter(possible).to_pylist(),
            plain.filter(possible).to_pylist(),
            plain_is_known[possible].tolist(),
            strict=True,
        )

    def match_typed_numbers(self, keys: pa.Array, cell_type: pa.DataType, chunk: Chunk) -> dict[str, str]:
        """Match the keys of a float or decimal column with the known numbers within their rounding error.

        Only fractions and long ids need this, since a float holds other numbers exactly.
        """
        keys = keys.filter(pc.not_equal(keys, ""))
        numbers = keys.cast(pa.float64()).to_numpy()
        has_fraction = numbers != np.floor(numbers)
        is_long = np.abs(numbers) >= (_LONG_ID if cell_type in _NARROW_ERRORS else EXACT_INTEGERS)
        is_inexact = (has_fraction | (is_long & pa.types.is_floating(cell_type))) & np.isfinite(numbers)
        errors = np.full(len(numbers), _NARROW_ERRORS.get(cell_type, _FLOAT_ERROR))
        # pandas' `to_dict` and `to_json` widen a float32, which leaves the last bits of the mantissa zero.
        was_float32 = has_fraction & (numbers.view(np.int64) % 2**_EXTRA_FLOAT64_BITS == 0)
        errors[was_float32] = np.maximum(errors[was_float32], _NARROW_ERRORS[pa.float32()])
        margins = (np.abs(numbers) * errors)[is_inexact]
        return self._match_nearby(keys.filter(is_inexact).to_pylist(), margins, chunk, are_ids=False)

    def match_rounded_ids(self, keys: pa.Array, chunk: Chunk) -> dict[str, str]:
        """Match unknown text such as `7.30001E+18`, which is how a spreadsheet writes a long id."""
        if not may_hold(keys, b"+."):
            return {}
        keys = keys.filter(pc.match_substring_regex(keys, cells.ROUNDED_ID))
        unknown = keys.filter(self._vocabulary.ids(keys) == UNKNOWN).to_pylist()
        texts = [text for text in unknown if np.isfinite(float(text))]
        margins = np.array([_rounding_margin(text) for text in texts])
        return self._match_nearby(texts, margins, chunk, are_ids=True)

    def _match_nearby(
        self, keys: Sequence[str], margins: np.ndarray, chunk: Chunk, are_ids: bool
    ) -> dict[str, str]:
        """Match each numeric key with a known number that is no further from it than its margin.

        If `are_ids` is set, only whole numbers match. A long key that fits several numbers is refused.
        """
        changes = {}
        for key, margin in zip(keys, margins, strict=True):
            values, texts = self._numbers  # computed only if some key needs it
            number = float(key)
            span = slice(values.searchsorted(number - margin), values.searchsorted(number + margin, "right"))
            near = [text for text in texts[span].to_pylist() if not are_ids or text.lstrip("+").isdecimal()]
            if key in near and all(not text.isdecimal() or int(text) == float(text) for text in near):
                continue  # the known values are exact floats, so the training files had floats too
            if len({text.lstrip("+0") for text in near}) > 1 and abs(number) >= _LONG_ID:
                raise UserError(
                    f"{chunk.path}, column {self._vocabulary.name!r}: {key if are_ids else number} has lost "
                    f"digits, and may be {near[0]} or {near[1]}. Keep the column as text, as pandas does "
                    "with dtype=str."
                )
            if near and key not in near:
                changes[key] = near[0]
        return changes

    @functools.cached_property
    def has_lists(self) -> bool:
        """Whether the vocabulary's values are themselves lists, because training read them as categories."""
        if pc.match_substring_regex(self._values, lists.QUOTED_LIST).true_count:
            return True
        return pc.match_substring_regex(self._values, lists.BRACKETS).true_count > len(self._values) / 2

    @functools.cached_property
    def _values_by_plain_form(self) -> dict[str, list[str]]:
        """The known values that differ from their plain form, by that form, and commonest first."""
        plain = _plain_forms(self._values)
        differs = pc.not_equal(plain, self._values)
        forms = plain.filter(differs).to_pylist()
        values = self._values.filter(differs).to_pylist()
        by_form: dict[str, list[str]] = {}
        for form, value in zip(forms, values, strict=True):
            by_form.setdefault(form, []).append(value)
        return by_form

    @functools.cached_property
    def _matchable_forms(self) -> pa.Array:
        """The plain forms that stand for a known value which is spelt in another way."""
        return pa.array([*self._values_by_plain_form, *self._truths], pa.string())

    @functools.cached_property
    def _truths(self) -> dict[str, str]:
        """The known value that each word in TRUTHS stands for.

        It is empty unless the vocabulary has both truth values and nothing else.
        """
        values = self._values[:_MAX_TRUTH_VALUES].to_pylist()
        false_and_true = [[value for value in values if value.lower() in words] for words in TRUTHS]
        has_other_values = sum(map(len, false_and_true)) < len(self._values)
        if self._is_numeric or has_other_values or not all(false_and_true):
            return {}
        return {word: known[0] for words, known in zip(TRUTHS, false_and_true, strict=True) for word in words}

    @functools.cached_property
    def _padded_width(self) -> int:
        """The length of the values if they are digits that are zero-padded to one length, and otherwise 0."""
        values = self._values
        lengths = pc.binary_length(values).unique()
        are_digits = len(values) >= _PADDED_VALUES and not pc.ascii_is_decimal(values).false_count
        return lengths[0].as_py() if are_digits and len(lengths) == 1 and self._values_by_plain_form else 0

    @functools.cached_property
    def _numbers(self) -> tuple[np.ndarray, pa.Array]:
        """The known values that can be read as numbers, in ascending order, as float64 and as text."""
        texts = self._values.filter(pc.match_substring_regex(self._values, cells.NUMBER, ignore_case=True))
        values = texts.cast(pa.float64()).to_numpy()
        order = np.argsort(values, kind="stable")
        return values[order], texts.take(order)


def _plain_forms(keys: pa.Array) -> pa.Array:
    """Return the keys in lower case, and whole numbers without a plus sign or leading zeros."""
    keys = pc.utf8_lower(keys)
    is_whole_number = pc.ascii_is_decimal(pc.ascii_ltrim(keys, "+"))
    if not is_whole_number.true_count:
        return keys
    return pc.if_else(is_whole_number, pc.ascii_lpad(pc.ascii_ltrim(keys, "+0"), 1, "0"), keys)


def _rounding_margin(text: str) -> float:
    """Return how far a number may lie from its rounded form, such as `7.30001E+18`: half its last digit.

    Writers leave out trailing zeros, so `7.3E+18` is taken to be as precise as a spreadsheet shows numbers.
    """
    digits, exponent = re.split("[eE]", text.replace(".", ""))
    significant_digits = max(len(digits), _SPREADSHEET_DIGITS)
    half_of_last_digit = 5 * 10.0 ** (min(int(exponent), _MAX_EXPONENT) - significant_digits)
    return max(half_of_last_digit, float(text) * _FLOAT_ERROR)
