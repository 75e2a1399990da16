"""Read the impressions that outcomes are joined to, and keep only those that the join needs."""

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Label, Labels, chains, label_position
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.core.checked import parse
from autoctr_cli.data.io.chunk import Chunk
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import column_names, read_chunks
from autoctr_cli.data.schema.day_order import day_order_in
from autoctr_cli.data.schema.keys import NO_KEY, row_keys
from autoctr_cli.data.schema.labels import read_labels
from autoctr_cli.data.schema.outcome_coverage import Coverage, Silences, Span
from autoctr_cli.data.schema.outcome_matching import IMPRESSION
from autoctr_cli.data.schema.outcome_rows import OutcomeRows
from autoctr_cli.data.schema.requests import LONGEST_PAUSE, find_requests


@dataclass(frozen=True)
class ImpressionLog:
    """The impressions that outcomes are joined to, and the two passes over them.

    It can be the key of a cache, which a `Dialect` cannot, since that has dicts.

    Example::

        log = ImpressionLog((Path("log.csv"),), json.dumps(plain(spec.dialect)), spec.labels, None, ())
        impressions, _, span = log.with_keys_of(clicks)
    """

    paths: tuple[Path, ...]
    written_dialect: str  # the `Dialect` as JSON
    labels: Labels
    request: str | None
    versions: tuple[object, ...]  # these only make the cache miss once a file has changed

    @functools.cached_property
    def dialect(self) -> Dialect:
        """How to read the files, with the order of day and month that their times show."""
        dialect = parse(Dialect, json.loads(self.written_dialect), "dialect")
        time = dialect.impression_time or ""
        if dialect.day_first is not None or not all(has_column(path, dialect, time) for path in self.paths):
            return dialect
        return replace(dialect, day_first=day_order_in(self.paths, dialect, [time]))

    @property
    def time(self) -> str:
        return self.dialect.impression_time or ""

    def followed_by(self, entry: OutcomeFile) -> Label | None:
        """Return the label that an entry's label follows, if any."""
        follows = self.labels[self._position(entry)].follows if self.labels else None
        return None if follows is None else self.labels[follows]

    def depth(self, entry: OutcomeFile) -> int:
        """Return how many labels lie before an entry's in its funnel."""
        return len(chains(self.labels)[self._position(entry)]) - 1 if self.labels else 0

    def with_keys_of(self, outcomes: OutcomeRows) -> tuple[np.ndarray, np.ndarray, Span]:
        """Read the impressions that share a key with some outcome.

        Returns:
            An IMPRESSION for each, a mask of those in which the log itself has the label that the outcomes
            follow, and the times of the whole log.
        """
        followed = self.followed_by(outcomes.entry)
        outcome_keys = np.unique(outcomes.keys)
        impressions = [np.empty(0, IMPRESSION)]
        has_followed = [np.empty(0, bool)]
        bounds = []
        for file, chunk in self._chunks(outcomes.entry.key, followed.name if followed else None):
            keys = outcomes.impression_keys(chunk)
            moments = outcomes.impression_moments(chunk)
            bounds += [int(moments.min()), int(moments.max())]
            is_kept = are_among(keys, outcome_keys) & (keys != NO_KEY)
            impressions.append(_impressions(file, chunk, moments, keys)[is_kept])
            has_followed.append(self._are_positive(chunk, followed)[is_kept])
        span = Span(min(bounds, default=0), max(bounds, default=0))
        return np.concatenate(impressions), np.concatenate(has_followed), span

    def unresolved(
        self, outcomes: OutcomeRows, coverages: Sequence[Coverage], silences: Sequence[Silences]
    ) -> tuple[np.ndarray, int]:
        """Return an IMPRESSION for each row of a request that has an unresolved row, and the log's length.

        The same pass counts the impressions into each of the `silences`.
        """
        parts = [np.empty(0, IMPRESSION)]
        row_count = 0
        for file, chunk in self._chunks((), self.request):
            row_count += len(chunk)
            moments = outcomes.impression_moments(chunk)
            for silences_of_file in silences:
                silences_of_file.add(moments)
            has_ids = self.request in chunk.columns
            ids = row_keys(chunk, self.request or "") if has_ids else np.full(len(chunk), NO_KEY, np.uint64)
            is_far_inside = are_resolved(coverages, moments - LONGEST_PAUSE)
            is_far_inside &= are_resolved(coverages, moments + LONGEST_PAUSE)
            parts.append(_impressions(file, chunk, moments, ids)[~is_far_inside])
        near_ends = np.concatenate(parts)
        if not len(near_ends):
            return near_ends, row_count
        requests = find_requests(near_ends["key"], near_ends["moment"]).ids
        is_unresolved = ~are_resolved(coverages, near_ends["moment"])
        is_unresolved |= np.isin(requests, requests[is_unresolved & (near_ends["key"] != NO_KEY)])
        return near_ends[is_unresolved], row_count

    def _position(self, entry: OutcomeFile) -> int:
        return label_position(entry.label, [label.name for label in self.labels], "outcomes")

    def _chunks(self, columns: Sequence[str], welcome: str | None) -> Iterator[tuple[int, Chunk]]:
        """Yield each file's number and chunks, with the time, the `columns`, and `welcome` if it has that."""
        for file, path in enumerate(self.paths):
            present = [welcome] if welcome and has_column(path, self.dialect, welcome) else []
            wanted = list(dict.fromkeys([self.time, *columns, *present]))
            yield from ((file, chunk) for chunk in read_chunks(path, self.dialect, wanted))

    def _are_positive(self, chunk: Chunk, label: Label | None) -> np.ndarray:
        if not (label and label.name in chunk.columns):
            return np.zeros(len(chunk), bool)
        columns = [other.name if other == label else None for other in self.labels]
        return read_labels(chunk, self.labels, columns)[:, self.labels.index(label)] == 1


def has_column(path: Path, dialect: Dialect, name: str) -> bool:
    """Return whether a file of impressions has a column."""
    expected = [name, dialect.impression_time or ""]
    return fold_name(name) in map(fold_name, column_names(path, dialect, expected))


def are_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """Return what `np.isin` does, without sorting all the outcomes again for each chunk."""
    return sorted_keys.searchsorted(keys, "right") > sorted_keys.searchsorted(keys)


def _impressions(file: int, chunk: Chunk, moments: np.ndarray, keys: np.ndarray) -> np.ndarray:
    impressions = np.empty(len(chunk), IMPRESSION)
    impressions["file"] = file
    impressions["row"] = chunk.rows
    impressions["moment"] = moments
    impressions["key"] = keys
    return impressions


def are_resolved(coverages: Sequence[Coverage], moments: np.ndarray) -> np.ndarray:
    """Return a mask of the impressions at these moments that all the files of outcomes resolve."""
    return np.logical_and.reduce([coverage.resolves(moments) for coverage in coverages])
