"""Words: what the wording of each text column says about the click, as one number that every member reads.

Trees can do little with thousands of rare words, and a network's embeddings learn the known articles sooner
than their words. The score is a regression on the words alone, so it holds for a text that is new.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.core.cost import Cost
from autoctr_cli.core.mapped import clearable_cache
from autoctr_cli.core.seeds import stream
from autoctr_cli.data.schema.fields import RESERVED
from autoctr_cli.features.base import Reads
from autoctr_cli.features.encoding.encoder import Encoded, Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.graph_feature import GraphFeature, GraphState
from autoctr_cli.features.layout import NumberColumn
from autoctr_cli.features.word_effects import Showings, best_context

_FOLDS = 5
_MAX_ROWS = 400_000  # that the effects are estimated from
_PERIODS = 100  # into which the rows are cut, as one choice of context
_BUCKETS_FOR_A_TEXT = 8  # so that few new texts are taken for a training text
_LEAST_SPREAD = 1e-3  # in log-odds; scores that vary less are not blown up
_PRIME = 2**31 - 1  # hashes stay below it, so that their products fit into ONNX's int64
_MIX = 1_103_515_245


@dataclass(frozen=True)
class WordScores(Checked, GraphFeature):
    """The standardised sum of the effects of a text's words, for each text column and label.

    The training texts are dealt into folds, and each is always scored by the effects that the other folds
    gave. So no row sees its own label, and a known text has one score in training and afterwards. Any other
    text is scored by the effects of all the folds.

    >>> [column.name for column in WordScores(texts=("title",)).columns()]
    ['score of the words of title']
    """

    texts: tuple[str, ...]
    labels: Count = 1

    @classmethod
    def of(cls, encoder: Encoder) -> Self:
        """Return the scores of all the data's texts, for all its labels."""
        return cls(tuple(_word_slots(encoder)), len(encoder.chains))

    def reads(self) -> Reads:
        return Reads(key=self.texts)

    def describe(self) -> str:
        return f"score of the words of {', '.join(self.texts)}"

    def explain(self) -> str:
        return f"How well other texts with the same words in {' and '.join(self.texts)} were clicked."

    def columns(self) -> tuple[NumberColumn, ...]:
        columns = []
        for text in self.texts:
            group = WordScores((text,)).describe()
            names = (f"{group}, label {label}" if label else group for label in range(self.labels))
            columns += [NumberColumn(name, group, text) for name in names]
        return tuple(columns)

    def restore(self, encoder: Encoder, tensors: Mapping[str, Tensor]) -> "WordTables":
        slots = _word_slots(encoder)
        return WordTables([slots[text] for text in self.texts], tensors)

    def fit(self, encoder: Encoder, train: Rows) -> tuple["WordTables", np.ndarray]:
        fields = list(zip(encoder.categorical, encoder.spans, strict=True))
        categories = tuple(span.start for field, span in fields if field.reading.kind == "category")
        sizes = {field.name: len(field.values) for field, _ in fields if field.reading.kind == "words"}
        slots = _word_slots(encoder)
        tensors: dict[str, Tensor] = {}
        scores = []
        for number, text in enumerate(self.texts):
            folds, effects, training_scores = _fitted(train, slots[text], RESERVED + sizes[text], categories)
            tensors |= {f"folds_{number}": folds.clone(), f"effects_{number}": effects.clone()}
            scores.append(training_scores)
        return self.restore(encoder, tensors), np.hstack(scores)

    def greatest_cost(self, encoder: Encoder, train_rows: int) -> Cost:
        cost = Cost()
        for field in encoder.categorical:
            if field.reading.kind == "words":
                effects = (_FOLDS + 1) * (RESERVED + len(field.values)) * self.labels
                buckets = _BUCKETS_FOR_A_TEXT * min(
                    train_rows, _MAX_ROWS, encoder.texts[field.name].texts + 1
                )
                cost += Cost(field.reading.slots * self.labels, effects + buckets)
        return cost


class WordTables(GraphState):
    """Two buffers for each text column, whose names end in the column's position.

    `folds` is uint8 [buckets], with the fold of the training texts that hash to a bucket, or else _FOLDS.
    `effects` is [_FOLDS + 1, ids, labels], with the effects by which the texts of each fold are scored.
    """

    def __init__(self, slots: list[range], tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._slots = slots
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    @property
    def cost(self) -> Cost:
        labels = self.get_buffer("effects_0").shape[2]
        return Cost(labels * sum(map(len, self._slots)), sum(buffer.numel() for buffer in self.buffers()))

    def forward(self, encoded: Encoded) -> Tensor:
        ids = torch.as_tensor(encoded.ids)
        scores = []
        for number, slots in enumerate(self._slots):
            tables = self.get_buffer(f"folds_{number}"), self.get_buffer(f"effects_{number}")
            scores.append(_scores(ids[:, slots.start : slots.stop], *tables))
        return torch.cat(scores, 1)


def _word_slots(encoder: Encoder) -> dict[str, range]:
    """Return the columns of `Encoded.ids` that hold each text's words."""
    fields = zip(encoder.categorical, encoder.spans, strict=True)
    return {
        field.name: range(span.start, span.stop) for field, span in fields if field.reading.kind == "words"
    }


def _scores(ids: Tensor, folds: Tensor, effects: Tensor) -> Tensor:
    """Return the scores [texts, labels] of some texts' ids [texts, slots]."""
    size = effects.shape[1]
    ids = (ids * (ids < size)).long()  # a word that an update has added stays unknown
    fold = folds[_hashes(ids) % len(folds)].long()
    return nn.functional.embedding(ids + size * fold.unsqueeze(1), effects.flatten(0, 1)).sum(1)


def _hashes(ids: Tensor) -> Tensor:
    """Return a hash of each text's int64 ids [texts, slots]. Stored tables depend on it."""
    mixed = ids * _MIX % _PRIME
    return (mixed * mixed % _PRIME).sum(1)


@clearable_cache(maxsize=8)
def _fitted(
    train: Rows, slots: range, size: int, categories: tuple[int, ...]
) -> tuple[Tensor, Tensor, np.ndarray]:
    """Return one column's `folds` and `effects`, and the scores of the training rows, which trials share.

    `size` is the number of its ids, and `categories` has the slots that may serve as the context.
    """

    def ids_of(rows: Rows, positions: np.ndarray) -> Tensor:
        return torch.from_numpy(rows.features.ids[rows.in_split(positions), slots.start : slots.stop]).long()

    rows = train.sample(_MAX_ROWS, stream(0, "word scores"))
    hashes = rows.in_order(np.concatenate([_hashes(ids_of(rows, piece)) for piece in rows.pieces()]))
    distinct, firsts, texts = np.unique(hashes, return_index=True, return_inverse=True)
    folds = np.full(_BUCKETS_FOR_A_TEXT * len(distinct), _FOLDS, np.uint8)
    buckets = distinct % len(folds)
    folds[buckets] = _deal(distinct, None if rows.times is None else rows.times[firsts])
    effects = _effects(rows, texts, _wording(ids_of(rows, firsts).numpy(), size), folds[buckets], categories)
    tables = torch.from_numpy(folds), torch.from_numpy(effects)
    scores = np.concatenate([_scores(ids_of(train, piece), *tables) for piece in train.pieces()])
    return *tables, train.in_order(scores)


def _deal(hashes: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Return each text's fold. Texts of one time stay together, since a new text's like are new as well."""
    if times is None:
        return hashes % _PRIME % _FOLDS
    return np.argsort(np.argsort(times, kind="stable")) * _FOLDS // len(times)


def _wording(ids: np.ndarray, size: int) -> scipy.sparse.csr_matrix:
    """Turn ids [texts, slots] into counts [texts, size]. The count of the padding tells a text's length."""
    texts = np.arange(len(ids)).repeat(ids.shape[1])
    return scipy.sparse.csr_matrix((np.ones(ids.size), (texts, ids.ravel())), (len(ids), size))


def _effects(
    rows: Rows,
    texts: np.ndarray,
    wording: scipy.sparse.csr_matrix,
    folds: np.ndarray,
    categories: tuple[int, ...],
) -> np.ndarray:
    """Return `effects`, under which the texts' scores are standardised. `texts` has each row's text."""
    outcomes = np.array(rows.outcomes(), np.float64)
    if rows.impressions is not None:  # the texts' own effects allow for what `Rows.weights` discounts
        outcomes *= rows.impressions.sum() / rows.evidence().sum()
    contexts = _contexts(rows, texts, outcomes[0], outcomes[1], categories)
    slot_count = wording[0].sum()
    effects = np.empty((_FOLDS + 1, wording.shape[1], len(rows.label_specs)), np.float32)
    for label, (shown, clicks) in enumerate(zip(outcomes[::2], outcomes[1::2], strict=True)):
        showings = Showings.of(contexts, texts, shown, clicks)
        for fold in range(_FOLDS + 1):
            is_seen = folds != fold
            of_words = showings.of_texts(is_seen).word_effects(wording[is_seen])
            effects[fold, :, label] = of_words - np.mean(wording @ of_words) / slot_count
    return effects / np.maximum((wording @ effects[_FOLDS]).std(0), _LEAST_SPREAD).astype(np.float32)


def _contexts(
    rows: Rows, texts: np.ndarray, shown: np.ndarray, clicks: np.ndarray, categories: tuple[int, ...]
) -> np.ndarray:
    """Return a code [rows] that is equal in the rows whose texts are best compared with each other."""
    choices = [rows.ids(slot) for slot in categories]
    if rows.times is not None:
        choices.append(np.sort(rows.times).searchsorted(rows.times) * _PERIODS // len(rows))
    if rows.requests is not None:
        choices.append(rows.units)
    return best_context(choices, texts, shown, clicks)
