"""Number the distinct ids of a big log, where Arrow's general hash table is twice as slow."""

import numpy as np
import pyarrow as pa
from numba import types
from numba.extending import intrinsic

from autoctr_cli.core.compiled import compiled

_WORD = 8
_ONE, _MIX = np.uint64(1), np.uint64(0x9E3779B97F4A7C15)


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
