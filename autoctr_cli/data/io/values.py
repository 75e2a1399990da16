"""Give each value one canonical form, whichever Arrow type a file, a frame or a request gave it.

Every source hands its columns over as Arrow arrays, and `cells` reads them through this module alone.

| Type | Canonical form |
|---|---|
| Text, truth values and integers | Themselves |
| float32 | The shortest decimal that it stands for: 9.99, not 9.98999977 |
| float16 and float64 | The number, as a float64 |
| Decimal | Its digits as text, since Arrow's own conversion misses the nearest float |
| Binary | Its text if it is UTF-8, or else a UUID if it has 16 bytes, or else hexadecimal digits |
| UUID | Its usual text |
| Times and durations | What `temporal.as_text` writes |
| List | A list of canonical items |
| A record, or a list of records or lists | JSON text |
"""

import contextlib
import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import lists, temporal
from autoctr_cli.data.io.text import may_hold

EXACT_INTEGERS = 2**53  # from here on, a float64 stands for several whole numbers
# Scientific notation. The point is required, or a hexadecimal id such as 12e00003 would match too.
EXPONENT = r"^-?\d\.(?P<fraction>\d{1,30})[eE](?P<plus>\+?)(?P<exponent>\d\d?)$"
_TEXT_TYPES = (pa.large_string(), pa.string_view())
_UUID_BYTES = 16


def with_plain_layout(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the same values in a memory layout that all of Arrow's functions accept."""
    if isinstance(cells, pa.ChunkedArray):
        if cells.num_chunks == 0:
            return with_plain_layout(pa.nulls(0, cells.type))
        parts = [with_plain_layout(part) for part in cells.chunks]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)
    if cells.type in _TEXT_TYPES:
        return cells.cast(pa.string())
    if cells.type == pa.binary_view():
        return cells.cast(pa.binary())
    if pa.types.is_run_end_encoded(cells.type):
        return with_plain_layout(pc.run_end_decode(cells))
    if pa.types.is_dictionary(cells.type):
        dictionary = with_plain_layout(cells.dictionary)
        return pa.DictionaryArray.from_arrays(cells.indices, dictionary, safe=False)
    if pa.types.is_struct(cells.type) and cells.type.num_fields:
        fields = [decoded(field) for field in cells.flatten()]
        return pa.StructArray.from_arrays(fields, [field.name for field in cells.type], mask=cells.is_null())
    if lists.is_list(cells):
        return lists.with_items(cells, decoded(cells.flatten()))
    return cells


def decoded(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return the cells in a plain layout, with a dictionary's values in place of their codes."""
    cells = with_plain_layout(cells)
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def canonical(cells: pa.Array) -> pa.Array:
    """Return the cells as text, truth values, integers, float64, times, or lists of one of these."""
    if cells.type == pa.string():
        return cells
    cells = decoded(cells)
    kind = cells.type
    if isinstance(kind, pa.BaseExtensionType):
        return _from_extension(cells)
    if pa.types.is_float32(kind):
        return _shortest_decimals(cells)
    if pa.types.is_floating(kind):
        return cells.cast(pa.float64())
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):
        return cells.cast(pa.string())
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return _binary_as_text(cells)
    if lists.is_list(cells) and not pa.types.is_nested(kind.value_type):
        return lists.with_items(cells, canonical(cells.flatten()))
    if pa.types.is_nested(kind):
        return pa.array(map(_json_text, cells.to_pylist()), pa.string())
    return cells


def as_text(cells: pa.Array, durations_as_counts: bool = False) -> pa.Array:
    """Write each cell's canonical form as text. A list becomes text that `lists.split` reads back.

    If `durations_as_counts` is set, a typed duration is written as the bare count of its unit.
    """
    if cells.type == pa.string():
        return cells
    cells = canonical(cells)
    if pa.types.is_floating(cells.type):
        return _floats_as_text(cells)
    if temporal.is_temporal(cells.type):
        return temporal.as_text(cells, durations_as_counts)
    if lists.is_list(cells):
        if temporal.is_temporal(cells.type.value_type):
            cells = lists.with_items(cells, as_text(cells.flatten(), durations_as_counts))
        return lists.in_brackets(cells)
    return cells.cast(pa.string())


def without_exponents(text: pa.Array) -> pa.Array:
    """Write whole numbers such as 2.0000012E7 in plain digits, unless they may have lost some.

    Java and Spark write every digit, and no plus sign. A spreadsheet's 1.23457E+11 is rounded, so it stays.
    """
    if not may_hold(text, b"eE"):
        return text
    has_exponent = pc.match_substring_regex(text, EXPONENT)
    if not has_exponent.true_count:
        return text
    written = text.filter(has_exponent)
    fraction, plus, exponent = pc.extract_regex(written, EXPONENT).flatten()
    has_every_digit = pc.greater_equal(pc.binary_length(fraction), exponent.cast(pa.int32()))
    numbers = written.cast(pa.float64())
    is_exact = pc.and_(pc.or_(pc.equal(plus, ""), has_every_digit), _are_whole(numbers, EXACT_INTEGERS))
    return pc.replace_with_mask(text, has_exponent, pc.if_else(is_exact, _floats_as_text(numbers), written))


def bytes_as_text(cell: bytes) -> str:
    """Return the canonical form of one binary value."""
    with contextlib.suppress(UnicodeDecodeError):
        return cell.decode()
    return str(uuid.UUID(bytes=cell)) if len(cell) == _UUID_BYTES else cell.hex()


def _from_extension(cells: pa.Array) -> pa.Array:
    """Return the canonical form of an Arrow extension type, which for most is that of its storage."""
    if cells.type.extension_name == "arrow.uuid":
        coded = pc.dictionary_encode(cells.storage)
        texts = [str(uuid.UUID(bytes=cell)) for cell in coded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(coded.indices)
    if cells.type.extension_name == "arrow.bool8":
        return cells.storage.cast(pa.bool_())
    return canonical(cells.storage)


def _shortest_decimals(cells: pa.Array) -> pa.Array:
    """Widen float32 to the float64 of its shortest decimal, so that 9.99 equals the 9.99 of a CSV.

    Whole numbers stay exact, because the shortest decimal of a long id would end in zeros.
    """
    widened = cells.cast(pa.float64())
    has_fraction = pc.not_equal(pc.floor(widened), widened).fill_null(False)
    coded = pc.dictionary_encode(cells.filter(has_fraction))
    shortest = coded.dictionary.cast(pa.string()).cast(pa.float64())
    return pc.replace_with_mask(widened, has_fraction, shortest.take(coded.indices))


def _binary_as_text(cells: pa.Array) -> pa.Array:
    with contextlib.suppress(pa.ArrowInvalid):
        return cells.cast(pa.string())
    coded = pc.dictionary_encode(cells)
    return pa.array(map(bytes_as_text, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def _floats_as_text(cells: pa.Array) -> pa.Array:
    """Write floats as text: NaN as `""`, and whole ones as integers.

    Whole floats are often ids that lost their type, and Arrow would print the long ones with an exponent.
    """
    is_whole = _are_whole(cells, 2**63)
    integers = pc.if_else(is_whole, cells, 0.0).cast(pa.int64(), safe=False).cast(pa.string())
    return pc.if_else(pc.is_nan(cells), "", pc.if_else(is_whole, integers, cells.cast(pa.string())))


def _are_whole(numbers: pa.Array, limit: int) -> pa.Array:
    """Return a mask of the whole numbers whose magnitude is below `limit`."""
    return pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), np.float64(limit)))


def _json_text(cell: object) -> str | None:
    return None if cell is None else json.dumps(cell, ensure_ascii=False, default=str)
