"""Stream raw rows through a model into a CSV of probabilities."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit

from autoctr_cli.data.encoder import UNKNOWN
from autoctr_cli.data.reader import Chunk, read_chunks
from autoctr_cli.data.spec import Dialect
from autoctr_cli.files import replacing
from autoctr_cli.parallel import MAX_THREADS, ordered_map
from autoctr_cli.serving.model import Model
from autoctr_cli.training.hardware import Hardware

_NO_HEADER = pyarrow.csv.WriteOptions(include_header=False)
_MARGIN = 1e-9  # a probability of exactly 0 or 1 would give its reader an infinite logloss


@dataclass(frozen=True)
class Scored:
    rows: int
    unseen: dict[
        str, float
    ]  # per categorical column, the share of values that were rare or absent in training


def score_files(
    model: Model, inputs: Sequence[Path], dialect: Dialect, output: Path, hardware: Hardware
) -> Scored:
    """`output` is replaced only once every row is scored."""
    encoder, rows = model.encoder, 0
    unseen = np.zeros(len(encoder.categorical))

    def score(chunk: Chunk) -> tuple[pa.Buffer, int, np.ndarray]:
        hardware.claim()
        encoded, text = encoder.encode(chunk), pa.BufferOutputStream()
        probabilities = np.clip(expit(model.logits(encoded, hardware)), _MARGIN, 1 - _MARGIN)
        pyarrow.csv.write_csv(pa.table([probabilities], [""]), text, _NO_HEADER)
        return text.getvalue(), len(chunk), np.count_nonzero(encoded.ids == UNKNOWN, axis=0)

    chunks: Iterator[Chunk] = (
        chunk for path in inputs for chunk in read_chunks(path, dialect, encoder.columns, keep_blank=True)
    )
    # Chunks go side by side, and the cores that this leaves over work within each.
    first = list(
        itertools.islice(chunks, min(hardware.threads, MAX_THREADS) if hardware.kind == "cpu" else 1)
    )
    threads, chunks = max(1, len(first)), itertools.chain(iter(first), chunks)
    hardware = replace(hardware, threads=math.ceil(hardware.threads / threads))
    del first
    with replacing(output) as file:
        file.write(b"probability\n")
        for text, count, unknown in ordered_map(score, chunks, threads):
            file.write(text)
            rows, unseen = rows + count, unseen + unknown
    shares = (unseen / max(rows, 1)).tolist()
    return Scored(
        rows, {column.name: share for column, share in zip(encoder.categorical, shares, strict=True)}
    )
