"""Tell from a column's name and a sample of its cells whether it holds free text or addresses.

Names of people, short labels, a few repeated phrases, ids and lists have spaces and words too, but are none.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io.layout import words as name_words
from autoctr_cli.data.schema.words import ADDRESS, HAN, KANA, MAX_CHARACTERS, SOUTHEAST_ASIAN, split_words

_QUERY_NAME = re.compile(r"\b(query|keyword|search)( (terms?|phrase|string|text))?$|^q$")
_TEXT_NAME = re.compile(
    r"\b(text|title|headline|subject|caption|description|abstract|summary|snippet|(product|item) ?name)"
    r"( [a-z]{2})?$"  # a language, as in `title_en`
)
# The cells of these are labels, even where they are long or in lower case.
_OTHER_NAME = re.compile(
    r"\b(id|agent|ua|browser|device|city|region|occupation|profession|job( title)?"
    r"|authors?|artists?|actors?|directors?|writers?|person|customer"
    r"|(full|first|last|user|person|customer|contact|device|city|region) ?name)$"
)
_USER_AGENT = r"^[\w.-]+/\d+\.\d"  # it begins with a product and its version, as in Mozilla/5.0

_JUDGED_CELLS = 2000
_FEW_PHRASES = 30  # up to this many distinct cells are the choices of a menu, however long they are
_MOST_CELLS = 0.8  # the share of the distinct cells that must be of one form, or as queries have a word
_COMMON_WORD_SHARE = 0.9  # a word that more of the cells have, as a host, tells none of them apart

# The least mean number of words in a phrase, which is a cell or an item of its list.
_WORDS_OF_PROSE = 5.0  # which even long names of people stay below
_WORDS_IN_LOWER_CASE = 3.0  # if most words lack the capital that a name's have
_WORDS_UNDER_A_TEXT_NAME = 1.5

_BETWEEN_ITEMS = r"[|,;^\x02>]"
_PLAIN_WORD = r"^\PL*\pL\PN*$"  # unlike an id or a version, it has no digit after its first letter
# About how many letters a word has in each script without spaces.
_LETTERS_IN_A_WORD = {HAN: 1.6, KANA: 3.0, SOUTHEAST_ASIAN: 4.5}


def names_a_text(name: str) -> bool:
    """Return whether a column is named like a text, as `title` and `search_query` are."""
    return any(pattern.search(name_words(name)) for pattern in (_TEXT_NAME, _QUERY_NAME))


def holds_text(name: str, sample: pa.Array) -> bool:
    """Return whether the keys are many different texts or addresses, some of which share words.

    >>> holds_text("c1", pa.array([f"Rain closes {days} roads in the north" for days in range(50)] * 2))
    True
    >>> holds_text("c1", pa.array([f"Ann Lee{'e' * length}" for length in range(50)]))
    False
    """
    distinct = sample.filter(pc.not_equal(sample, "")).unique()[:_JUDGED_CELLS]
    if len(distinct) <= _FEW_PHRASES or _OTHER_NAME.search(name_words(name)):
        return False
    distinct = pc.utf8_slice_codeunits(distinct, 0, MAX_CHARACTERS)
    if pc.match_substring_regex(distinct, _USER_AGENT).true_count > _MOST_CELLS * len(distinct):
        return False
    if pc.match_substring_regex(distinct, f"(?i){ADDRESS}").true_count > _MOST_CELLS * len(distinct):
        return _share_telling_words(distinct)
    phrases = pc.utf8_trim_whitespace(pc.split_pattern_regex(distinct, _BETWEEN_ITEMS).flatten()).unique()
    pieces = pc.utf8_split_whitespace(phrases).flatten()
    words = pieces.filter(pc.match_substring_regex(pieces, _PLAIN_WORD))
    length = _word_count(words) / len(phrases)
    if _QUERY_NAME.search(name_words(name)) and not pc.match_substring(distinct, "|").true_count:
        return length >= _MOST_CELLS  # a query may be one word, which a title can then match
    if names_a_text(name):
        return length >= _WORDS_UNDER_A_TEXT_NAME
    is_lower_case = pc.match_substring_regex(words, r"^\p{Ll}").true_count > len(words) / 2
    return length >= (_WORDS_IN_LOWER_CASE if is_lower_case else _WORDS_OF_PROSE)


def reads_as_prose(name: str, sample: pa.Array) -> bool:
    """Return whether cells that could be lists with spaces between their items are rather texts.

    They are if the column is named like a text, or if most cells have the capitals or stops of a sentence.
    """
    distinct = sample.unique()[:_JUDGED_CELLS]
    like_sentences = pc.match_substring_regex(distinct, r"\p{Lu}\p{Ll}* \p{Ll}|\pL[.,?!:]( |$)")
    return names_a_text(name) or like_sentences.true_count > len(distinct) / 2


def _word_count(pieces: pa.Array) -> float:
    """Estimate the words in the pieces between spaces, of which one in Chinese may be a whole sentence."""
    counts = np.zeros(len(pieces))
    for script, letters in _LETTERS_IN_A_WORD.items():
        counts += pc.count_substring_regex(pieces, f"[{script}]").to_numpy() / letters
    return float(counts.clip(min=1).sum())


def _share_telling_words(addresses: pa.Array) -> bool:
    """Return whether addresses have words that group them, unlike those that differ only in an id."""
    words, rows = split_words(addresses)
    codes = words.dictionary_encode().indices.to_numpy()
    counts = np.bincount(codes)[codes]
    is_plain = pc.match_substring_regex(words, _PLAIN_WORD).to_numpy(zero_copy_only=False)
    is_telling = is_plain & (counts > 1) & (counts <= _COMMON_WORD_SHARE * len(addresses))
    return len(np.unique(rows[is_telling])) > len(addresses) / 2
