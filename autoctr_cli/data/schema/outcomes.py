"""Label a log's impressions by files of outcomes, such as clicks or purchases.

An outcome is *attributed* to the latest impression with its key at or before its time, if that lies within
the window. An impression is *unresolved* if its window reaches beyond the time that the outcomes cover. It
may yet be clicked, so it is no negative. It is left out even if it has been clicked already, since keeping
only the early positives of that stretch would raise the click rate.
"""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.labels import Labels
from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import file_version
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.paths import Files, outcome_key
from autoctr_cli.data.schema.attribution import Attribution, Positives
from autoctr_cli.data.schema.keys import SECOND
from autoctr_cli.data.schema.outcome_coverage import Coverage, Silences
from autoctr_cli.data.schema.outcome_log import ImpressionLog, are_among, are_resolved, has_column
from autoctr_cli.data.schema.outcome_matching import Matches
from autoctr_cli.data.schema.outcome_rows import OutcomeRows

# It is given the outcomes of a label that follows another, and the orphans of the files that were joined
# before. It masks the outcomes for which an earlier input has an impression with the followed label.
FollowsEarlier = Callable[[OutcomeRows, Sequence[OutcomeRows]], np.ndarray]

# A gap in a file of outcomes is reported if it lacks so many of them, and has such a share of the log's rows.
_MIN_MISSED_OUTCOMES = 50
_MIN_SILENT_SHARE = 0.01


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
    follows_earlier: FollowsEarlier | None = None,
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
        follows_earlier: For an update, finds the purchases whose clicked impression was in an earlier input.
    """
    entries = tuple((entry, tuple(entry_paths)) for entry, entry_paths in files.items())
    all_paths = [*paths, *(path for entry_paths in files.values() for path in entry_paths)]
    versions = tuple((path.absolute(), file_version(path)) for path in all_paths)
    log = ImpressionLog(tuple(dict.fromkeys(paths)), json.dumps(plain(dialect)), labels, request, versions)
    return replace(dialect, attribution=_attribution(log, entries, keep_unresolved, follows_earlier))


@functools.lru_cache(maxsize=2)
def _attribution(
    log: ImpressionLog,
    files: tuple[tuple[OutcomeFile, tuple[Path, ...]], ...],
    keep_unresolved: bool,
    follows_earlier: FollowsEarlier | None,
) -> Attribution:
    all_matches: list[Matches] = []
    coverages = []
    # A funnel is joined from its top, so that a purchase can go to an impression that was clicked.
    for entry, paths in sorted(files, key=lambda pair: log.depth(pair[0])):
        _refuse_own_label(log, entry)
        outcomes = OutcomeRows.read(entry, paths, log.paths, log.dialect)
        impressions, has_followed, span = log.with_keys_of(outcomes)
        is_preferred_earlier = None
        if followed := log.followed_by(entry):
            has_followed |= _were_attributed(impressions, _of_label(all_matches, followed.name), log.paths)
            if follows_earlier:
                is_preferred_earlier = follows_earlier(outcomes, _orphans(all_matches))
        all_matches.append(Matches.of(outcomes, impressions, has_followed, is_preferred_earlier))
        coverages.append(Coverage.of(outcomes.moments, outcomes.window, span))
    silences = [Silences(matches.outcomes.moments, matches.outcomes.window) for matches in all_matches]
    unresolved, row_count = log.unresolved(all_matches[0].outcomes, coverages, silences)

    notices = [matches.notice(with_orphans=not keep_unresolved) for matches in all_matches]
    notices += [_silence_notice(*pair, row_count) for pair in zip(all_matches, silences, strict=True)]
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
            label: _rows_by_file(unresolved[~are_resolved(of_label, unresolved["moment"])], log.paths)
            for label, of_label in by_label.items()
        },
        ends={label: min(coverage.end for coverage in of_label) for label, of_label in by_label.items()},
        orphans=_orphans(all_matches),
        notices=tuple(filter(None, notices)),
        keep_unresolved=keep_unresolved,
    )


def _orphans(all_matches: Sequence[Matches]) -> tuple[OutcomeRows, ...]:
    return tuple(matches.outcomes.where(matches.is_orphan) for matches in all_matches)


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
            mask[in_file] = are_among(impressions["row"][in_file], positives.rows)
    return mask


def _refuse_own_label(log: ImpressionLog, entry: OutcomeFile) -> None:
    for path in log.paths:
        if has_column(path, log.dialect, entry.label):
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


def _silence_notice(matches: Matches, silences: Silences, row_count: int) -> str | None:
    """Warn of a gap in a file of outcomes during which the impressions should have had many."""
    start, silent_count = silences.longest
    expected = silent_count * len(matches.delays) / max(row_count - silent_count, 1)
    if expected < _MIN_MISSED_OUTCOMES or silent_count < _MIN_SILENT_SHARE * row_count:
        return None
    return (
        f"After the outcome in {matches.outcomes.place_of(start)}, {silent_count:,} impressions in a row "
        f"have none, where about {expected:,.0f} would be usual. They count as negatives. If outcomes are "
        "missing there, add them, or leave out those impressions."
    )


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
