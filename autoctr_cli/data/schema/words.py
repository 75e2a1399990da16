"""Cut texts into words, in any script. Training and the runtime both do it here.

Stored vocabularies and memories hold these words, so the rules must not change.
"""

from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io.lists import Items
from autoctr_cli.data.io.text import may_hold

MAX_CHARACTERS = 2000  # the rest of a longer text is not read

# A URL or a path. The groups are its host and its path, which leaves out the scheme, the port and the query.
ADDRESS = r"^(?:(?:[a-z][a-z0-9+.-]*://(?:[^/@\s]*@)?(?:www\.)?|www\.)([^/?#:\s]*)(?::\d+)?|/)([^?#\s]*)\S*$"
# The scripts that put no spaces between words, as parts of a regular expression's class.
HAN = r"\p{Han}"
KANA = r"\p{Hiragana}\p{Katakana}\x{30FC}"  # the last is the mark of a long vowel
SOUTHEAST_ASIAN = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
UNSPACED = HAN + KANA + SOUTHEAST_ASIAN

_SIGNS = r'?!:%"\p{Sc}'  # these set a headline's tone, so each counts as a word
_BETWEEN_WORDS = rf"[^\pL\pM\pN{_SIGNS}]+"
# What the same word is written with and without: the vowel points of Hebrew and Arabic, Arabic's hamza on a
# letter and its stretching stroke, soft hyphens, joiners, and the selectors of a glyph's variant.
_OPTIONAL_MARKS = (
    r"[\x{591}-\x{5BD}\x{5BF}\x{5C1}\x{5C2}\x{64B}-\x{655}\x{640}\x{AD}\x{200C}\x{200D}\x{FE00}-\x{FE0F}]"
)
_TYPESET_QUOTES = r"[\x{201C}-\x{201E}\x{AB}\x{BB}]"
_DOTTED_CAPITAL_I = "I\u0307"  # as Turkish has it, decomposed; its lower case is a plain i
_UNSPACED_LETTER = rf"[{UNSPACED}]\pM*"


def split_words(texts: pa.Array) -> Items:
    """Return the distinct words of each text in their order, and the position of each word's text.

    A word is a run of letters, marks and digits, in lower case, or a sign such as ? or $. In a script without
    spaces, each pair of neighbouring letters counts as a word. An address gives those of its host and path.

    >>> words, rows = split_words(pa.array(["Go, go West!", "", "東京都", "https://www.bbc.com/news?id=7"]))
    >>> words.to_pylist(), rows.tolist()
    (['go', 'west', '!', '東京', '京都', 'bbc', 'com', 'news'], [0, 0, 0, 2, 2, 3, 3, 3])
    """
    texts = _with_plain_addresses(pc.utf8_slice_codeunits(texts, 0, MAX_CHARACTERS))
    is_ascii = not pc.string_is_ascii(texts).false_count
    if not is_ascii:
        # Releases of Arrow differ in whether they compose characters, but all of them decompose alike.
        texts = pc.replace_substring_regex(pc.utf8_normalize(texts, "NFKD"), _OPTIONAL_MARKS, "")
        texts = pc.replace_substring_regex(texts, _TYPESET_QUOTES, '"')
        texts = pc.replace_substring(texts, _DOTTED_CAPITAL_I, "i")
    texts = pc.replace_substring_regex(pc.utf8_lower(texts), _BETWEEN_WORDS, " ")
    texts = pc.replace_substring_regex(texts, f"[{_SIGNS}]", r" \0 ")
    if is_ascii or not pc.match_substring_regex(texts, _UNSPACED_LETTER).true_count:
        return _once_each(*_split(texts))
    runs, rows = _split(pc.replace_substring_regex(texts, rf"(?:{_UNSPACED_LETTER})+", r" \0 "))
    words, run_of_word = _letter_pairs(runs)
    return _once_each(words, rows[run_of_word])


def _with_plain_addresses(texts: pa.Array) -> pa.Array:
    """Reduce each address to its host and its path, and decode escapes such as %20 in those."""
    if not may_hold(texts, b"/w"):
        return texts
    is_address = pc.match_substring_regex(texts, f"(?i){ADDRESS}")
    if not is_address.true_count:
        return texts
    addresses = pc.replace_substring_regex(texts.filter(is_address), f"(?i){ADDRESS}", r"\1 \2")
    if may_hold(addresses, b"%"):
        addresses = pa.array(map(unquote, addresses.to_pylist()), addresses.type)
    return pc.replace_with_mask(texts, is_address, addresses)


def _split(texts: pa.Array) -> Items:
    """Return the pieces between the spaces of some texts, and the position of each piece's text."""
    lists = pc.split_pattern(texts, " ")
    pieces = lists.flatten()
    is_filled = pc.binary_length(pieces).to_numpy() > 0
    return pieces.filter(is_filled), pc.list_parent_indices(lists).to_numpy()[is_filled]


def _letter_pairs(runs: pa.Array) -> Items:
    """Replace each run of several unspaced letters by its pairs, and return each result's run too."""
    letters, run_of_letter = _split(pc.replace_substring_regex(runs, _UNSPACED_LETTER, r"\0 "))
    has_next = np.diff(run_of_letter, append=-1) == 0
    has_previous = np.diff(run_of_letter, prepend=-1) == 0
    following = letters.take(pa.array(np.arange(1, len(letters) + 1), mask=~has_next)).fill_null("")
    is_kept = has_next | ~has_previous
    return pc.binary_join_element_wise(letters, following, "").filter(is_kept), run_of_letter[is_kept]


def _once_each(words: pa.Array, rows: np.ndarray) -> Items:
    """Keep only the first of the equal words of a text."""
    codes = words.dictionary_encode().indices.to_numpy()
    _, firsts = np.unique(rows.astype(np.int64) << 32 | codes, return_index=True)
    firsts.sort()
    return words.take(firsts), rows[firsts]
