"""Label a log's impressions by files of outcomes, such as clicks or purchases.

An outcome is *attributed* to the latest impression with its key at or before its time, if that lies within
the window. An impression is *unresolved* if its window reaches beyond the time that the outcomes cover. It
may yet be clicked, so it is no negative. It is left out even if it has been clicked already, since keeping
only the early positives of that stretch would raise the click rate.
"""

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.dataset import DatasetSpec, Dialect
from autoctr_cli.config.labels import Label, Labels, chains, label_position
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.core.checked import parse, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import file_version
from autoctr_cli.data.io.chunk import Chunk
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.paths import Files, outcome_key
from autoctr_cli.data.io.reader import column_names, read_chunks
from autoctr_cli.data.schema.attribution import Attribution, Positives
from autoctr_cli.data.schema.day_order import day_order_in
from autoctr_cli.data.schema.keys import NO_KEY, SECOND, row_keys
from autoctr_cli.data.schema.labels import read_labels
from autoctr_cli.data.schema.outcome_coverage import Coverage, Span
from autoctr_cli.data.schema.outcome_matching import IMPRESSION, Matches
from autoctr_cli.data.schema.outcome_rows import OutcomeRows
from autoctr_cli.data.schema.requests import LONGEST_PAUSE, find_requests


def with_outcomes(dialect: Dialect, spec: DatasetSpec, files: Files, paths: Sequence[Path]) -> Dialect:
    """Return the dialect under which the `paths` of a data set's log are labelled by its `outcomes`, if any.

    While the event time is still being looked for, nothing can be joined, and the log has no such labels.
    """
    if not (spec.outcomes and spec.time):
        return dialect
    outcome_files = {entry: files[outcome_key(number)] for number, entry in enumerate(spec.outcomes)}
    joined = attribute(paths, spec.dialect, outcome_files, spec.labels, spec.request or None)
    return replace(dialect, attribution=joined.attribution)


def attribute(
    paths: Sequence[Path],
    dialect: Dialect,
    files: Mapping[OutcomeFile, Sequence[Path]],
    labels: Labels = (),
    request: str | None = None,
    keep_unresolved: bool = False,
) -> Dialect:
    """Return the dialect with an `Attribution`, under which the impressions in `paths` have their labels.

    A fit sets up its log many times, so the latest results are kept for as long as no file changes.

    Args:
        paths: All the files of impressions.
        dialect: How they are written.
        files: The files of each entry of `dataset.outcomes`.
        labels: The data set's labels. One that follows another goes to an impression that has the other.
        request: The log's column of request ids, if it has one. A request is unresolved as a whole.
        keep_unresolved: Whether unresolved rows are read too.
    """
    entries = tuple((entry, tuple(entry_paths)) for entry, entry_paths in files.items())
    all_paths = [*paths, *(path for entry_paths in files.values() for path in entry_paths)]
    versions = tuple((path.absolute(), file_version(path)) for path in all_paths)
    # A dialect has dicts, so it cannot itself be part of a cache's key.
    log = _Log(tuple(dict.fromkeys(paths)), json.dumps(plain(dialect)), labels, request, versions)
    return replace(dialect, attribution=_attribution(log, entries, keep_unresolved))


@dataclass(frozen=True)
class _Log:
    """The impressions that outcomes are joined to, and the two passes over them."""

    paths: tuple[Path, ...]
    written_dialect: str
    labels: Labels
    request: str | None
    versions: tuple[object, ...]  # these only make the cache miss once a file has changed

    @functools.cached_property
    def dialect(self) -> Dialect:
        """How to read the files, with the order of day and month that their times show."""
        dialect = parse(Dialect, json.loads(self.written_dialect), "dialect")
        time = dialect.impression_time or ""
        if dialect.day_first is not None or not all(_has_column(path, dialect, time) for path in self.paths):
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
            is_kept = _are_among(keys, outcome_keys) & (keys != NO_KEY)
            impressions.append(_impressions(file, chunk, moments, keys)[is_kept])
            has_followed.append(self._are_positive(chunk, followed)[is_kept])
        span = Span(min(bounds, default=0), max(bounds, default=0))
        return np.concatenate(impressions), np.concatenate(has_followed), span

    def unresolved(self, outcomes: OutcomeRows, coverages: Sequence[Coverage]) -> tuple[np.ndarray, int]:
        """Return an IMPRESSION for each row of a request that has an unresolved row, and the log's length."""
        parts = [np.empty(0, IMPRESSION)]
        row_count = 0
        for file, chunk in self._chunks((), self.request):
            row_count += len(chunk)
            moments = outcomes.impression_moments(chunk)
            has_ids = self.request in chunk.columns
            ids = row_keys(chunk, self.request or "") if has_ids else np.full(len(chunk), NO_KEY, np.uint64)
            is_far_inside = _resolved(coverages, moments - LONGEST_PAUSE)
            is_far_inside &= _resolved(coverages, moments + LONGEST_PAUSE)
            parts.append(_impressions(file, chunk, moments, ids)[~is_far_inside])
        near_ends = np.concatenate(parts)
        if not len(near_ends):
            return near_ends, row_count
        requests = find_requests(near_ends["key"], near_ends["moment"]).ids
        is_unresolved = ~_resolved(coverages, near_ends["moment"])
        is_unresolved |= np.isin(requests, requests[is_unresolved & (near_ends["key"] != NO_KEY)])
        return near_ends[is_unresolved], row_count

    def _position(self, entry: OutcomeFile) -> int:
        return label_position(entry.label, [label.name for label in self.labels], "outcomes")

    def _chunks(self, columns: Sequence[str], welcome: str | None) -> Iterator[tuple[int, Chunk]]:
        """Yield each file's number and chunks, with the time, the `columns`, and `welcome` if it has that."""
        for file, path in enumerate(self.paths):
            present = [welcome] if welcome and _has_column(path, self.dialect, welcome) else []
            wanted = list(dict.fromkeys([self.time, *columns, *present]))
            yield from ((file, chunk) for chunk in read_chunks(path, self.dialect, wanted))

    def _are_positive(self, chunk: Chunk, label: Label | None) -> np.ndarray:
        if not (label and label.name in chunk.columns):
            return np.zeros(len(chunk), bool)
        columns = [other.name if other == label else None for other in self.labels]
        return read_labels(chunk, self.labels, columns)[:, self.labels.index(label)] == 1


@functools.lru_cache(maxsize=2)
def _attribution(
    log: _Log, files: tuple[tuple[OutcomeFile, tuple[Path, ...]], ...], keep_unresolved: bool
) -> Attribution:
    all_matches: list[Matches] = []
    coverages = []
    # A funnel is joined from its top, so that a purchase can go to an impression that was clicked.
    for entry, paths in sorted(files, key=lambda pair: log.depth(pair[0])):
        _refuse_own_label(log, entry)
        outcomes = OutcomeRows.read(entry, paths, log.paths, log.dialect)
        impressions, has_followed, span = log.with_keys_of(outcomes)
        if followed := log.followed_by(entry):
            has_followed |= _were_attributed(impressions, _of_label(all_matches, followed.name), log.paths)
        all_matches.append(Matches.of(outcomes, impressions, has_followed))
        coverages.append(Coverage.of(outcomes.moments, outcomes.window, span))
    unresolved, row_count = log.unresolved(all_matches[0].outcomes, coverages)

    notices = [matches.notice(with_orphans=not keep_unresolved) for matches in all_matches]
    if not keep_unresolved:
        notices.append(_unresolved_notice(all_matches, coverages, unresolved, row_count))
        _refuse_unusable(all_matches, len(unresolved), row_count, " ".join(filter(None, notices)))

    by_label: dict[str, list[Coverage]] = {}
    for matches, coverage in zip(all_matches, coverages, strict=True):
        by_label.setdefault(matches.outcomes.entry.label, []).append(coverage)
    return Attribution(
        time=log.time,
        positives={label: _positives(_of_label(all_matches, label), log.paths) for label in by_label},
        unresolved=_rows_by_file(unresolved, log.paths),
        open_rows={
            label: _rows_by_file(unresolved[~_resolved(of_label, unresolved["moment"])], log.paths)
            for label, of_label in by_label.items()
        },
        ends={label: min(coverage.end for coverage in of_label) for label, of_label in by_label.items()},
        orphans=tuple(matches.outcomes.where(matches.is_orphan) for matches in all_matches),
        notices=tuple(filter(None, notices)),
        keep_unresolved=keep_unresolved,
    )


def _has_column(path: Path, dialect: Dialect, name: str) -> bool:
    expected = [name, dialect.impression_time or ""]
    return fold_name(name) in map(fold_name, column_names(path, dialect, expected))


def _are_among(keys: np.ndarray, sorted_keys: np.ndarray) -> np.ndarray:
    """Return what `np.isin` does, without sorting all the outcomes again for each chunk."""
    return sorted_keys.searchsorted(keys, "right") > sorted_keys.searchsorted(keys)


def _impressions(file: int, chunk: Chunk, moments: np.ndarray, keys: np.ndarray) -> np.ndarray:
    impressions = np.empty(len(chunk), IMPRESSION)
    impressions["file"] = file
    impressions["row"] = chunk.rows
    impressions["moment"] = moments
    impressions["key"] = keys
    return impressions


def _resolved(coverages: Sequence[Coverage], moments: np.ndarray) -> np.ndarray:
    return np.logical_and.reduce([coverage.resolves(moments) for coverage in coverages])


def _of_label(all_matches: Sequence[Matches], label: str) -> list[Matches]:
    return [matches for matches in all_matches if fold_name(matches.outcomes.entry.label) == fold_name(label)]


def _rows_by_file(impressions: np.ndarray, paths: Sequence[Path]) -> dict[Path, np.ndarray]:
    return {path: impressions["row"][impressions["file"] == file] for file, path in enumerate(paths)}


def _positives(all_matches: Sequence[Matches], paths: Sequence[Path]) -> dict[Path, Positives]:
    """Return each file's rows that have an outcome. A row with several is positive from the first on."""
    impressions = np.concatenate([matches.impressions for matches in all_matches])
    delays = np.concatenate([matches.delays for matches in all_matches]) / SECOND
    positives = {}
    for file, path in enumerate(paths):
        in_file = np.flatnonzero(impressions["file"] == file)
        soonest_first = in_file[np.argsort(delays[in_file], kind="stable")]
        rows, firsts = np.unique(impressions["row"][soonest_first], return_index=True)
        positives[path] = Positives(rows, delays[soonest_first[firsts]])
    return positives


def _were_attributed(
    impressions: np.ndarray, all_matches: Sequence[Matches], paths: Sequence[Path]
) -> np.ndarray:
    """Return a mask of the impressions that have an outcome among these matches."""
    mask = np.zeros(len(impressions), bool)
    if all_matches:
        for file, positives in enumerate(_positives(all_matches, paths).values()):
            in_file = impressions["file"] == file
            mask[in_file] = _are_among(impressions["row"][in_file], positives.rows)
    return mask


def _refuse_own_label(log: _Log, entry: OutcomeFile) -> None:
    for path in log.paths:
        if _has_column(path, log.dialect, entry.label):
            raise UserError(
                f"{path} has the label {entry.label!r} already, which the outcomes in {entry.path} would "
                "give. Leave out those outcomes, or remove that column."
            )


def _unresolved_notice(
    all_matches: Sequence[Matches], coverages: Sequence[Coverage], unresolved: np.ndarray, row_count: int
) -> str | None:
    """Say how many rows are unresolved, and which entry's window accounts for most of them."""
    if not len(unresolved):
        return None
    moments = unresolved["moment"]
    worst = int(np.argmin([coverage.resolves(moments).sum() for coverage in coverages]))
    entry = all_matches[worst].outcomes.entry
    reason = f"their window of {entry.window} is still open where {entry.path} ends"
    if (moments < coverages[worst].start).any():
        reason += ", or they are older than its first outcome"
    return f"{len(unresolved):,} of the {row_count:,} impressions are unresolved and left out: {reason}."


def _refuse_unusable(all_matches: Sequence[Matches], unresolved: int, row_count: int, notices: str) -> None:
    """Refuse outcomes that give no positive or leave no row. `notices` says what became of them."""
    if not row_count:
        return
    if not any(len(matches.delays) for matches in all_matches):
        matches = all_matches[0]
        cure = (
            "Check the key, time and window in dataset.outcomes, and that both files' times are in one zone."
        )
        if not len(matches.is_orphan):
            cure = "Give the outcomes of the log's stretch of time."
        raise UserError(f"{matches.notice(with_orphans=True)} {cure}")
    if unresolved == row_count:
        raise UserError(f"{notices} Give outcomes that reach further, or a shorter window.")
