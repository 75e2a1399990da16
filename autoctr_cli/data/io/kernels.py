"""The two loops that take most of a big log's time, where Arrow's general ones are twice as slow."""

import numpy as np
import pyarrow as pa
from numba import types
from numba.extending import intrinsic

from autoctr_cli.core.compiled import compiled

_LF, _CR, _WORD = np.uint8(10), np.uint8(13), 8
_ONE, _MIX = np.uint64(1), np.uint64(0x9E3779B97F4A7C15)


def split_cells(
    text: memoryview, separator: str, shape: tuple[int, int], positions: list[int]
) -> list[pa.Array] | None:
    """Some columns of text without quotes, or None unless it has just so many rows and columns."""
    content, ends = np.frombuffer(text, np.uint8), np.empty(shape[0] * shape[1] + 2, np.int32)
    if not _find_ends(content, ord(separator), shape[1], ends):
        return None
    offsets, cells = _gather(content, ends, shape[1], np.array(positions))
    return [
        pa.Array.from_buffers(pa.binary(), shape[0], [None, pa.py_buffer(each), pa.py_buffer(cells)])
        for each in offsets
    ]


def dictionary_encode(texts: pa.Array) -> pa.DictionaryArray:
    """As Arrow's, of strings without nulls."""
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    content = np.frombuffer(content or b"", np.uint8)
    bounds.flags.writeable = content.flags.writeable = False  # so that one compiled version serves all
    codes, firsts = _number(content, bounds, _hashes(content, bounds))
    return pa.DictionaryArray.from_arrays(codes, texts.take(firsts), safe=False)


@intrinsic
def _load(typing, content, at):  # type: ignore[no-untyped-def]
    """The eight bytes from `at` on, which must all exist."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        word = context.get_value_type(types.uint64).as_pointer()
        return builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), word), align=1)

    return types.uint64(content, types.intp), build


@intrinsic
def _store(typing, content, at, value):  # type: ignore[no-untyped-def]
    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        word = context.get_value_type(types.uint64).as_pointer()
        builder.store(arguments[2], builder.bitcast(builder.gep(data, [arguments[1]]), word), align=1)

    return types.void(content, types.intp, types.uint64), build


@compiled
def _find_ends(content: np.ndarray, separator: int, width: int, ends: np.ndarray) -> bool:
    """`ends[n + 1]` becomes the place of the byte that ends cell n. Only LF and CRLF may end a line."""
    mark, marks, lines, returns = np.uint8(separator), np.int32(0), np.int32(0), np.int32(0)
    for at in range(len(content)):
        marks = np.int32(marks + (content[at] == mark))
        lines = np.int32(lines + (content[at] == _LF))
        returns = np.int32(returns + (content[at] == _CR))
    if not marks + lines == lines * width == len(ends) - 2 or content[-1] != _LF:
        return False
    count, ends[0] = _ONE, -1
    for at in range(len(content)):
        byte = content[at]
        ends[count] = at
        count += np.uint64((byte == mark) | (byte == _LF))
    for cell in range(width, len(ends) - 1, width):
        if content[ends[cell]] != _LF:
            return False
        returns = np.int32(returns - (ends[cell] > 0 and content[ends[cell] - 1] == _CR))
    return bool(returns == 0)


@compiled
def _gather(
    content: np.ndarray, ends: np.ndarray, width: int, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The columns' cells one after another, and where each begins."""
    rows, filled = (len(ends) - 2) // width, 0
    offsets, cells = np.empty((len(positions), rows + 1), np.int32), np.empty(len(content) + _WORD, np.uint8)
    for column, position in enumerate(positions):
        for row in range(rows):
            cell = np.uint64(row * width + position)
            start, end = ends[cell] + 1, np.intp(ends[cell + _ONE])
            if position == width - 1 and end > start and content[end - 1] == _CR:
                end -= 1
            offsets[column, row] = filled
            if end + _WORD <= len(content):
                _store(cells, filled, _load(content, start))
                for at in range(_WORD, end - start, _WORD):
                    _store(cells, filled + at, _load(content, start + at))
            else:
                for at in range(end - start):
                    cells[filled + at] = content[start + at]
            filled += end - start
        offsets[column, rows] = filled
    return offsets, cells[:filled]


@compiled
def _hashes(content: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Texts that differ in their last word alone never share a hash."""
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for text in range(len(hashes)):
        start, end, value = np.intp(bounds[text]), np.intp(bounds[text + 1]), np.uint64(0)
        while end - start > _WORD:
            value = (value ^ _load(content, start)) * _MIX
            value, start = value ^ (value >> np.uint64(32)), start + _WORD
        if start + _WORD <= len(content):
            half = np.uint64(4 * (_WORD - end + start))  # shifting by 64 at once is undefined
            value ^= _load(content, start) & (~np.uint64(0) >> half >> half)
        else:
            for at in range(end - start):
                value ^= np.uint64(content[start + at]) << np.uint64(8 * at)
        value *= _MIX
        hashes[text] = (value ^ (value >> np.uint64(32))) * _MIX
    return hashes


@compiled
def _number(content: np.ndarray, bounds: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each text's number in order of first appearance, and where each number first appears.

    The table grows whenever it is a quarter full, and the distinct `hashes` move to the front.
    """
    count, bits, found, done = len(hashes), 11, 0, 0
    codes, firsts, lengths = np.empty(count, np.int32), np.empty(count, np.int32), np.empty(count, np.int32)
    while done < count:
        bits += 2
        table, shift, mask = (
            np.full(1 << bits, -1, np.int32),
            np.uint64(64 - bits),
            np.uint64((1 << bits) - 1),
        )
        for known in range(found):
            slot = hashes[known] >> shift
            while table[slot] >= 0:
                slot = (slot + _ONE) & mask
            table[slot] = known
        while done < count and found < 1 << (bits - 2):
            text = np.uint64(done)
            value, start, length = hashes[text], bounds[text], bounds[text + _ONE] - bounds[text]
            slot = value >> shift
            while table[slot] >= 0:
                code = np.uint64(table[slot])
                if hashes[code] == value and lengths[code] == length:
                    at = 0
                    while at < length - _WORD and _load(content, start + at) == _load(
                        content, bounds[firsts[code]] + at
                    ):
                        at += _WORD
                    if at >= length - _WORD:
                        break
                slot = (slot + _ONE) & mask
            if table[slot] < 0:
                table[slot], hashes[found], firsts[found], lengths[found] = found, value, done, length
                found += 1
            codes[text] = table[slot]
            done += 1
    return codes, firsts[:found]
