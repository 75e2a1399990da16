"""Embed each distinct text of a data set once, and fit the data set's text model in the cache.

Each sentence encoder has one folder in the cache, which all data sets share:

    text-v1-DIGEST/           the graph and the tokenizer
        vectors-*.safetensors     pieces of the texts that have been embedded so far, by any run
        fitted-FINGERPRINT/       the `TextModel` of one flat store, whose files its variants link to
"""

import hashlib
import itertools
import json
import logging
import math
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from safetensors import SafetensorError
from threadpoolctl import threadpool_limits

from autoctr_cli import formats
from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.files import file_digest, write_file
from autoctr_cli.core.locks import locking
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.core.progress import Status
from autoctr_cli.core.spill import Spill
from autoctr_cli.data.io import cells
from autoctr_cli.data.schema.keys import key_hashes
from autoctr_cli.data.schema.splits import TRAIN, Log
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.text_model.model import (
    COMPONENTS_FILE,
    GRAPH_FILE,
    PROJECTION_FILE,
    TOKENIZER_FILE,
    TextModel,
    link_or_copy,
)
from autoctr_cli.features.text_model.projection import Projection
from autoctr_cli.features.text_model.sentence_encoder import SentenceEncoder
from autoctr_cli.features.text_model.sources import EncoderFiles
from autoctr_cli.features.text_model.texts import distinct, side_texts
from autoctr_cli.features.text_model.vectors import TextVectors, positions_in
from autoctr_cli.store.arrays import Store
from autoctr_cli.store.cache import build_once
from autoctr_cli.store.keys import encoded_log
from autoctr_cli.store.snapshot import Snapshot

log = logging.getLogger(__name__)

_DIGEST_CHARACTERS = 16
_TEXTS_IN_A_TASK = 32  # that a thread embeds between two reports of progress
_TEXTS_IN_A_PIECE = 4096  # which is the most that an interruption loses
_MOST_PARTS = 64  # of the texts that have been read; more are merged, since chunks repeat their texts
_FITTED_TEXTS = 50_000  # the most that a projection is fitted on, since they are held in memory


class _Texts(NamedTuple):
    """A data set's distinct texts, in ascending order of their hashes."""

    values: pa.Array
    hashes: np.ndarray
    is_of_training: np.ndarray  # whether a training row or a side table has it


class CachedEncoder:
    """A sentence encoder's folder in the cache.

    Example::

        cached = CachedEncoder(find_encoder("Xenova/all-MiniLM-L6-v2"), cache)
        text_model = cached.fitted(spec, flat, snapshot, threads=4)

    Attributes:
        digest: A hash of all that decides a text's vector. The encoder's name and place are no part of it.
    """

    def __init__(self, files: EncoderFiles, cache: Path) -> None:
        self._files = files
        version = formats.TEXT_CACHE.version
        options = files.options
        checksums = [file_digest(files.graph), file_digest(files.tokenizer)]
        facts = json.dumps([version, checksums, options.pooling, options.max_tokens])
        self.digest = hashlib.sha256(facts.encode()).hexdigest()[:_DIGEST_CHARACTERS]
        self._folder = cache.expanduser().absolute() / f"text-v{version}-{self.digest}"

    def fitted(self, spec: DatasetSpec, flat: Store, snapshot: Snapshot, threads: int) -> TextModel:
        """Return the text model of a flat store that has texts, and embed those that the cache lacks."""

        def build(draft: Path, _: Spill) -> None:
            source = encoded_log(spec, snapshot, flat).cut_by_time()
            self._fit(_distinct_texts(flat.encoder, source), threads, draft)

        folder = self._folder / f"fitted-{flat.summary.fingerprint}"
        build_once(self._folder, self._copy_files, snapshot)
        build_once(folder, build, snapshot)
        return TextModel.in_folder(self._files.options, folder)

    def _copy_files(self, draft: Path, _: Spill) -> None:
        """Copy the encoder into the cache. A link would follow any change that its owner makes later."""
        shutil.copyfile(self._files.graph, draft / GRAPH_FILE)
        shutil.copyfile(self._files.tokenizer, draft / TOKENIZER_FILE)
        self._open(draft)  # which refuses an unusable one

    def _open(self, folder: Path) -> SentenceEncoder:
        graph = (folder / GRAPH_FILE).read_bytes()
        return SentenceEncoder(self._files.options, graph, (folder / TOKENIZER_FILE).read_bytes())

    def _fit(self, texts: _Texts, threads: int, draft: Path) -> None:
        """Write the files of these texts' `TextModel` into `draft`."""
        encoder = self._open(self._folder)
        with locking(self._folder / "vectors.lock"):
            self._embed_missing(encoder, texts, threads)
        no_vectors = (texts.hashes[:0], np.empty((0, encoder.dimensions), np.float16))
        sample = texts.hashes[texts.is_of_training][:_FITTED_TEXTS]  # the order of hashes is a random one
        with threadpool_limits(threads):
            projection = Projection.fit(TextVectors.of([no_vectors, *self._vectors_of(sample)]).vectors)
        pieces = itertools.chain([no_vectors], self._vectors_of(texts.hashes))
        components = TextVectors.of((hashes, projection.apply(vectors)) for hashes, vectors in pieces)
        write_file(draft / PROJECTION_FILE, projection.to_bytes())
        write_file(draft / COMPONENTS_FILE, components.to_bytes())
        for name in (GRAPH_FILE, TOKENIZER_FILE):
            link_or_copy(self._folder / name, draft / name)

    def _embed_missing(self, encoder: SentenceEncoder, texts: _Texts, threads: int) -> None:
        """Add the vectors of those texts to the cache which it does not have yet."""
        is_missing = np.ones(len(texts.hashes), bool)
        for hashes, _ in self._vectors_of(texts.hashes):
            is_missing[texts.hashes.searchsorted(hashes)] = False
        missing = np.flatnonzero(is_missing)
        if not len(missing):
            return
        log.info(
            "Embedding %s texts with %s. They are kept in the cache, and this takes nothing from the budget.",
            f"{len(missing):,}",
            self._files.options.name,
        )

        def embed(positions: np.ndarray) -> np.ndarray:
            return np.stack([encoder.embed(text) for text in texts.values.take(positions).to_pylist()])

        done = 0
        for piece in _batches(missing, _TEXTS_IN_A_PIECE):
            vectors = []
            for task_vectors in ordered_map(embed, _batches(piece, _TEXTS_IN_A_TASK), threads):
                vectors.append(task_vectors)
                done += len(task_vectors)
                Status("Embedding texts", done, len(missing), None, math.inf).report()
            table = TextVectors(texts.hashes[piece], np.concatenate(vectors))
            write_file(self._folder / f"vectors-{uuid.uuid4().hex}.safetensors", table.to_bytes())

    def _vectors_of(self, sorted_hashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the hashes and the vectors that the cache has of some texts, a piece at a time."""
        for path in sorted(self._folder.glob("vectors-*.safetensors")):
            try:
                piece = TextVectors.from_bytes(path.read_bytes())
            except SafetensorError:  # its texts count as missing, and are embedded again
                continue
            is_wanted = positions_in(sorted_hashes, piece.hashes) >= 0
            yield piece.hashes[is_wanted], piece.vectors[is_wanted]


def _batches(positions: np.ndarray, size: int) -> list[np.ndarray]:
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _distinct_texts(encoder: Encoder, source: Log) -> _Texts:
    """Return the texts of the log's rows in all splits, and of all side rows, which a history may list."""
    training_parts = side_texts(encoder, encoder.texts)
    held_out_parts = []
    columns = [name for name in encoder.texts if name not in encoder.joins.columns]
    for chunk, splits in source.whole_rows(columns) if columns else ():
        for name in columns:
            keys = cells.keys(chunk, name)
            training_parts.append(keys.filter(splits == TRAIN).unique())
            held_out_parts.append(keys.filter(splits != TRAIN).unique())
        if len(held_out_parts) > _MOST_PARTS:
            training_parts = [distinct(training_parts)]
            held_out_parts = [distinct(held_out_parts)]
    training = distinct(training_parts)
    held_out = distinct(held_out_parts)
    values = pa.concat_arrays([training, held_out])
    hashes, firsts = np.unique(key_hashes(values), return_index=True)
    return _Texts(values.take(firsts), hashes, firsts < len(training))
