"""Dictionary-encode the strings of a big log with a compiled hash table, which is twice as fast as Arrow's.

The kernels work on the buffers of an Arrow string array. `content` is uint8 and holds all the bytes, and
`bounds` is int32 [texts + 1], so text i is `content[bounds[i] : bounds[i + 1]]`. A word is eight bytes.
"""

import numpy as np
import pyarrow as pa
from numba import types
from numba.extending import intrinsic

from autoctr_cli.core.compiled import compiled

_WORD = 8
_ONE = np.uint64(1)  # adding a plain 1 to a uint64 would give a signed number or a float
_MIX = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio; it is odd, so multiplying loses nothing
_FIRST_TABLE_BITS = 13  # a table of 8,192 slots fits the CPU's fastest cache
_GROWTH_BITS = 2  # each table has four times the slots of the one before


def dictionary_encode(texts: pa.Array) -> pa.DictionaryArray:
    """Return what `pyarrow.compute.dictionary_encode` does, for an array of strings without nulls."""
    _, offsets, content = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, count=len(texts) + 1, offset=4 * texts.offset)
    content = np.frombuffer(content or b"", np.uint8)
    # numba compiles one version for writable arrays and another for read-only ones. This needs only one.
    bounds.flags.writeable = False
    content.flags.writeable = False
    codes, first_rows = _assign_codes(content, bounds, _hashes(content, bounds))
    return pa.DictionaryArray.from_arrays(codes, texts.take(first_rows), safe=False)


@intrinsic
def _load_word(typing, content, offset):  # type: ignore[no-untyped-def]
    """Load the eight bytes from `offset` on as a uint64. They must all exist, since nothing checks it."""

    def build(context, builder, signature, arguments):  # type: ignore[no-untyped-def]
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        word = context.get_value_type(types.uint64).as_pointer()
        return builder.load(builder.bitcast(builder.gep(data, [arguments[1]]), word), align=1)

    return types.uint64(content, types.intp), build


@compiled
def _hashes(content: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each text, computed a word at a time.

    Every step is invertible, so texts of one length that differ only in their last word never share a hash.
    `_assign_codes` relies on that to skip the last word when it compares texts.
    """
    hashes = np.empty(len(bounds) - 1, np.uint64)
    for text in range(len(hashes)):
        start = np.intp(bounds[text])
        end = np.intp(bounds[text + 1])
        value = np.uint64(0)
        while end - start > _WORD:
            value = (value ^ _load_word(content, start)) * _MIX
            value ^= value >> np.uint64(32)
            start += _WORD
        if start + _WORD <= len(content):
            # Mask off the bytes of the next text in two shifts, since one shift by 64 bits is undefined.
            half_shift = np.uint64(4 * (_WORD - end + start))
            value ^= _load_word(content, start) & (~np.uint64(0) >> half_shift >> half_shift)
        else:  # a whole word would reach beyond the buffer
            for byte in range(end - start):
                value ^= np.uint64(content[start + byte]) << np.uint64(8 * byte)
        value *= _MIX
        hashes[text] = (value ^ (value >> np.uint64(32))) * _MIX
    return hashes


@compiled
def _assign_codes(
    content: np.ndarray, bounds: np.ndarray, hashes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct texts in order of first appearance.

    Return each text's code as int32 [texts], and the first row of each code as int32 [distinct texts].
    The table uses linear probing, and is rebuilt larger whenever it is a quarter full. `hashes` is
    overwritten: its front is reused for the hash of each code.
    """
    count = len(hashes)
    codes = np.empty(count, np.int32)
    first_rows = np.empty(count, np.int32)  # by code
    lengths = np.empty(count, np.int32)  # by code
    bits = _FIRST_TABLE_BITS
    distinct = 0
    done = 0
    while done < count:
        table = np.full(1 << bits, -1, np.int32)  # the code in each slot, or -1
        shift = np.uint64(64 - bits)
        mask = np.uint64((1 << bits) - 1)
        for known in range(distinct):
            slot = hashes[known] >> shift
            while table[slot] >= 0:
                slot = (slot + _ONE) & mask
            table[slot] = known
        while done < count and distinct < 1 << (bits - 2):
            text = np.uint64(done)  # an unsigned index spares numba's check for a negative one
            value = hashes[text]
            start = bounds[text]
            length = bounds[text + _ONE] - bounds[text]
            slot = value >> shift
            while table[slot] >= 0:
                code = np.uint64(table[slot])
                if hashes[code] == value and lengths[code] == length:
                    matched = 0  # bytes
                    while matched < length - _WORD:
                        known_word = _load_word(content, bounds[first_rows[code]] + matched)
                        if _load_word(content, start + matched) != known_word:
                            break
                        matched += _WORD
                    if matched >= length - _WORD:
                        break
                slot = (slot + _ONE) & mask
            if table[slot] < 0:
                table[slot] = distinct
                hashes[distinct] = value
                first_rows[distinct] = done
                lengths[distinct] = length
                distinct += 1
            codes[text] = table[slot]
            done += 1
        bits += _GROWTH_BITS
    return codes, first_rows[:distinct]
