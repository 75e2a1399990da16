"""Count the words of a text column, by which they get their ids and their weights.

A word counts once for each distinct text that has it, however often that text was shown. Otherwise the rare
words of one popular article would pass for common ones.
"""

import functools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.schema.fields import RESERVED, FieldType
from autoctr_cli.data.schema.words import split_words
from autoctr_cli.features.encoding.columns import RARE_BELOW, Vocabulary

MAX_TEXTS = 100_000  # the most distinct texts of a column whose words are counted
MAX_WORDS = 50_000  # the most words that are kept of a column, the commonest first
SHORT_TEXT_WORDS = 16  # the most listed words that short texts have on average

_TEXTS_AT_ONCE = 10_000  # that are cut into words, which bounds the memory


@dataclass(frozen=True)
class WordWeights:
    """The inverse document frequencies of one text column. They never change, since memories hold them.

    >>> weights = WordWeights.of("title", pa.array(["the cat", "the dog", "the cat sat"]))
    >>> weights.of_words(pa.array(["the", "cat", "sat", "new"])).round(2).tolist()
    [1.0, 1.29, 1.69, 1.69]
    """

    words: Vocabulary  # those that several texts have, each with the number of those texts
    texts: int  # how many distinct texts were counted

    @classmethod
    def of(cls, column: str, texts: pa.Array) -> "WordWeights":
        """Return the weights of the words of some distinct texts."""
        return cls(count_words(column, texts, MAX_WORDS), len(texts))

    @property
    def is_short(self) -> bool:
        """Whether the texts are like titles or queries, and not like descriptions."""
        return int(self.words.counts.sum()) <= SHORT_TEXT_WORDS * self.texts

    def of_words(self, words: pa.Array) -> np.ndarray:
        """Return the weight of each word. One that is not listed has the greatest, as if one text had it."""
        return self._by_id[self.words.ids(words)]

    @functools.cached_property
    def _by_id(self) -> np.ndarray:
        counts = np.concatenate([np.ones(RESERVED), self.words.counts])
        return 1 + np.log((1 + max(self.texts, 1)) / (1 + counts))


def distinct_texts(parts: Iterable[pa.Array]) -> pa.Array:
    """Return the first MAX_TEXTS distinct keys of a column's parts, but for the empty one."""
    texts = pa.array([], pa.large_string())
    for part in parts:
        texts = pa.concat_arrays([texts, part.filter(pc.not_equal(part, "")).cast(texts.type)]).unique()
        if len(texts) >= MAX_TEXTS:
            break
    return texts[:MAX_TEXTS]


def count_words(column: str, texts: pa.Array, limit: int) -> Vocabulary:
    """Return the at most `limit` commonest words that several of the distinct `texts` have."""
    batches = (texts[start : start + _TEXTS_AT_ONCE] for start in range(0, len(texts), _TEXTS_AT_ONCE))
    words = pa.chunked_array([split_words(batch.cast(pa.string()))[0] for batch in batches], pa.string())
    counted = pa.Table.from_struct_array(pc.value_counts(words))
    counted = counted.filter(pc.greater_equal(counted["counts"], RARE_BELOW))
    counted = counted.sort_by([("counts", "descending"), ("values", "ascending")])[:limit]
    values = counted["values"].combine_chunks()
    return Vocabulary(column, values, counted["counts"].to_numpy(), FieldType("words"))
