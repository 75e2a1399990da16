"""Hand a model whole requests, however their rows are spread over a table or over the chunks of files."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.parallel import ordered_map
from autoctr_cli.core.requests import RequestGroups
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema.request_index import OpenRequests, RequestIndex
from autoctr_cli.features.encoding.encoder import Encoded
from autoctr_cli.features.encoding.respelling import Remarks
from autoctr_cli.features.shortlist import Score

PIECE_ROWS = 1 << 16  # are scored at a time, which bounds the memory that a large table takes


class EncodedChunk(NamedTuple):
    """A chunk of a file, ready to be scored."""

    raw: Chunk  # as it was read
    joined: Chunk  # respelt, with its side tables, and with aggregated rows cut into parts
    encoded: Encoded  # the rows of `joined`
    tallies: dict[str, np.ndarray]  # as `surprises.tally` gives them
    remarks: Remarks


class _Batch(NamedTuple):
    """The requests that became whole with one chunk."""

    rows: dict[int, tuple[EncodedChunk, np.ndarray]]  # by its number, a chunk and the positions of their rows
    finished: list[tuple[int, EncodedChunk]]  # the next chunks that have no row left to score after these


def score_in_pieces(score: Score, encoded: Encoded) -> np.ndarray:
    """Apply `score` to whole requests of about `PIECE_ROWS` rows at a time, and return [rows, labels]."""
    if encoded.requests is None or len(encoded.requests) <= PIECE_ROWS:
        return score(encoded)
    requests = RequestGroups.of(encoded.requests)
    by_request = np.concatenate([score(encoded.take(rows)) for rows in requests.pieces(PIECE_ROWS)])
    return by_request[np.argsort(requests.order)]


def score_across_chunks(
    score: Score, chunks: Iterable[EncodedChunk], index: RequestIndex, threads: int
) -> Iterator[tuple[EncodedChunk, np.ndarray]]:
    """Yield the chunks of indexed files in their order, each with what `score` gives for its rows.

    A chunk is held until the last row of its last request has been read. If the rows of each request are
    neighbours, that is in the next chunk. Aggregated rows must not have been cut into parts.
    """

    def score_batch(batch: _Batch) -> tuple[_Batch, np.ndarray]:
        encoded = Encoded.join(chunk.encoded.take(positions) for chunk, positions in batch.rows.values())
        return batch, score_in_pieces(score, encoded)

    logits: dict[int, np.ndarray] = {}  # of the chunks that are partly scored, by their number
    for batch, batch_logits in ordered_map(score_batch, _batches(chunks, index), threads):
        start = 0
        for number, (chunk, positions) in batch.rows.items():
            if number not in logits:
                logits[number] = np.empty((len(chunk.raw), batch_logits.shape[1]))
            logits[number][positions] = batch_logits[start : start + len(positions)]
            start += len(positions)
        for number, chunk in batch.finished:
            yield chunk, logits.pop(number)


def _batches(chunks: Iterable[EncodedChunk], index: RequestIndex) -> Iterator[_Batch]:
    """Yield a batch for each chunk that completes any request."""
    open_requests = OpenRequests(index)
    held: dict[int, EncodedChunk] = {}
    for chunk_number, chunk in enumerate(chunks):
        held[chunk_number] = chunk
        whole = open_requests.add(chunk.raw)
        if whole:
            rows = {number: (held[number], positions) for number, positions in whole.items()}
            finished = range(min(held), open_requests.finished)
            yield _Batch(rows, [(number, held.pop(number)) for number in finished])
    if held:
        path = next(iter(held.values())).raw.path
        raise UserError(f"{path} changed while it was being read. Score it once it is complete.")
