"""Recognise the columns of `dataset.request` and `dataset.position` where the config does not name them.

Either would be a poor feature: a request's id never recurs, and a position is not known when ranking. The
rows of a request share their time and their user, and differ in their item. The less a column's name says,
the more of that its cells must show. Only the files at `dataset.path` are read, and no label is looked at.
"""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.config.log_forms import DEFAULT_REQUEST
from autoctr_cli.core.requests import ALONE, MAX_REQUEST_ROWS, RequestGroups
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.io.reader import Chunk, written_columns
from autoctr_cli.data.schema import id_names, time_names
from autoctr_cli.data.schema.candidates import check_list_columns
from autoctr_cli.data.schema.column_uses import column_uses, refuse_second_uses
from autoctr_cli.data.schema.inference import are_calendar_times, are_random_ids, infer_role
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, row_keys
from autoctr_cli.data.schema.request_evidence import Evidence
from autoctr_cli.data.schema.request_index import RequestIndex
from autoctr_cli.data.schema.requests import Spans
from autoctr_cli.data.schema.splits import Log

log = logging.getLogger(__name__)

_MIN_REQUESTS = 10  # fewer requests of several rows show nothing
_MIN_TIMED_REQUESTS = 3  # unless the name and the times agree with them; each split needs one
_NEARLY_ALL = 0.9  # the share of the requests that must follow a rule, since every log has a few odd ones
_SURELY_ALL = 0.99  # that share for the rules which tell a request from a user who seldom returns
_LARGEST_SHARE = 0.25  # a value that has more of the rows than this, and at several times, is a category
_SAME_MOMENT = 2 * SECOND  # rows that were scored together are logged this close to each other
_LONGEST_VIEWING = 600 * SECOND  # unless each is logged when it is scrolled into view
_FEW_VALUES = 5  # a column with no more values than this is a kind of event, and not an item
_TO_UNDO = "If that is wrong, give the column a role, or set dataset.infer_requests=false."


def with_requests_decided(spec: DatasetSpec) -> DatasetSpec:
    """Return the spec with the `request` and `position` that the log shows, and with `infer_requests` off.

    The event time must be decided first. A run stores the result, so it is continued with the same columns
    whatever a later release would recognise. A column that the config drops or gives a use is never taken.
    """
    refuse_second_uses(spec)
    decided = replace(spec, infer_requests=False)
    if not (spec.infer_requests and spec.infer_roles) or spec.generate or (spec.candidates and spec.request):
        return decided
    # No label is needed, so the outcomes are not joined.
    source = Log(spec, dataset_files(spec), joins_outcomes=False)
    check_list_columns(source.files["path"][0], spec.dialect)
    evidence = Evidence(source.with_all_columns()[0])
    find_request = _find_id_of_lists if spec.candidates else _find_request
    if not spec.request and (request := find_request(evidence)):
        log.info("Column %r holds requests, so it is dataset.request and no feature. %s", request, _TO_UNDO)
        decided = replace(decided, request=request)
    if (
        spec.candidates
    ):  # the cells of a list's row are the same for all its candidates, so none is a position
        return decided
    if decided.request and not spec.position and (position := _find_position(evidence, decided.request)):
        log.info(
            "Column %r holds positions, so it is dataset.position and no feature. %s", position, _TO_UNDO
        )
        decided = replace(decided, position=position)
    return decided


def _find_request(evidence: Evidence) -> str | None:
    """Return the column of requests, or None. A better name wins, and then the earlier column."""
    uses = column_uses(evidence.source.spec)
    for name in filter(id_names.names_a_request, evidence.names):
        if fold_name(name) in uses["joins"] | uses["categorical"] | uses["numeric"]:
            log.warning(
                "Column %r is named like the id of a request, but the config makes it %s. So `rank` will "
                "need it, and the splits may cut requests apart. See dataset.request.",
                name,
                "a key in dataset.joins" if fold_name(name) in uses["joins"] else "a feature",
            )
    named = sorted(
        filter(id_names.may_name_a_request, evidence.free_names), key=id_names.names_a_request, reverse=True
    )
    for name in named:
        if name in evidence.glance.columns and _is_named_request(evidence, name):
            return name
    return next((name for name in evidence.free_names if _is_unnamed_request(evidence, name)), None)


def _find_id_of_lists(evidence: Evidence) -> str | None:
    """Return the file's own id for rows that list candidates, or None if the rows are to be given ids."""
    source = evidence.source
    written = written_columns(source.files["path"][0], source.dialect, ())
    names = [name for name in evidence.free_names if name in written and id_names.may_name_a_request(name)]
    if not names or fold_name(DEFAULT_REQUEST) in map(fold_name, written):
        return None
    # The ids that the rows would be given show how many requests there are.
    keys = evidence.first_keys([DEFAULT_REQUEST, *names])
    list_count = len(keys[DEFAULT_REQUEST].unique())
    return next((name for name in names if len(keys[name].unique()) == list_count), None)


def _is_named_request(evidence: Evidence, name: str) -> bool:
    """Return whether a column that is named like a request's id behaves like one."""
    index = evidence.index_of_sample(name)
    if not _groups_candidates(evidence, index) or np.median(_durations(index.spans)) > _LONGEST_VIEWING:
        return False
    # A counter that starts again each day makes a `request_id` recur. An `auction_id` that does is an item.
    return id_names.names_a_request(name) or not _recurs(index.spans)


def _is_unnamed_request(evidence: Evidence, name: str) -> bool:
    """Return whether a column holds requests by its cells alone.

    The whole log decides, since in the first seconds of a busy one each user has only one request too.
    """
    if not (_is_request_at_a_glance(evidence, name) and _are_ids(name, evidence.sample.columns[name])):
        return False
    if not (evidence.has_fine_time or _is_written_in_blocks(evidence, name)):
        return False
    if not _groups_candidates(evidence, evidence.index_of_sample(name)):
        return False
    spans = evidence.index_of_all_rows(name).spans
    return _share_a_moment(spans) and not _recurs(spans)


def _is_request_at_a_glance(evidence: Evidence, name: str) -> bool:
    """Return whether neither a column's name nor the log's first rows rule out that it holds requests."""
    is_group = id_names.names_a_group(name)
    if not is_group and (id_names.names_an_entity(name) or time_names.names_a_time_or_its_key(name)):
        return False
    if not (is_group or evidence.user or evidence.has_fine_time) or name not in evidence.glance.columns:
        return False
    runs = Spans.of_rows(row_keys(evidence.glance, name), evidence.glance_moments)
    spans = runs.merged()
    return _share_a_moment(spans) and not _recurs(spans) and (evidence.has_fine_time or _are_whole(runs))


def _is_written_in_blocks(evidence: Evidence, name: str) -> bool:
    """Return whether a column's equal cells are neighbours, which stands in for a time that they share.

    A log that is sorted by user has such blocks too. So unless the name tells, there must be several blocks
    for each user.
    """
    sample = evidence.sample
    runs = Spans.of_rows(row_keys(sample, name), np.full(len(sample), NO_MOMENT))
    if not _are_whole(runs):
        return False
    if id_names.names_a_group(name):
        return True
    users = sample.columns.get(evidence.user or "")
    return users is not None and len(users.unique()) < _NEARLY_ALL * len(runs.sizes)


def _are_whole(runs: Spans) -> bool:
    """Return whether nearly every id has all its rows in one of these runs of neighbouring rows."""
    hashes = runs.hashes[runs.hashes != ALONE]
    return len(np.unique(hashes)) >= _SURELY_ALL * len(hashes)


def _are_ids(name: str, keys: pa.Array) -> bool:
    """Return whether cells are codes or a counter. A text, a measure or a time may be a request's own too."""
    filled = keys.filter(pc.not_equal(keys, ""))
    if pc.match_substring_regex(filled, r"^[\w:-]+$").false_count or are_calendar_times(filled):
        return False
    distinct = filled.unique()
    return infer_role(name, distinct) in ("categorical", "row_id") or are_random_ids(name, distinct)


def _groups_candidates(evidence: Evidence, index: RequestIndex) -> bool:
    """Return whether the sample's requests are many and small, each with one user and with several items."""
    sample = evidence.sample
    groups = RequestGroups.of(index.ids[index.find(sample)])
    sizes = groups.sizes[groups.sizes > 1]
    least_requests = _MIN_TIMED_REQUESTS if evidence.has_fine_time else _MIN_REQUESTS
    if len(sizes) < least_requests or np.median(sizes) > MAX_REQUEST_ROWS:
        return False
    large = index.spans.take(index.spans.sizes > _LARGEST_SHARE * len(sample))
    if len(large.sizes) and not (evidence.has_fine_time and (_durations(large) <= _SAME_MOMENT).all()):
        return False
    user = evidence.user
    if user and user in sample.columns and np.mean(_distinct_cells(sample, user, groups) == 1) < _NEARLY_ALL:
        return False
    # An impression that is logged again with its click has rows that differ too, but not in their item.
    item = evidence.spelt(evidence.source.spec.item)
    items = [name for name in sample.columns if name == item] or [
        name
        for name, keys in sample.columns.items()
        if name != evidence.time and len(keys.unique()) > _FEW_VALUES
    ]
    return any(np.mean(_distinct_cells(sample, name, groups) > 1) >= _NEARLY_ALL for name in items)


def _find_position(evidence: Evidence, request: str) -> str | None:
    """Return the column that gives each row of a request a place of its own, or None."""
    names = filter(id_names.may_name_a_position, evidence.free_names)
    spelt_request = evidence.spelt(request)
    for name in sorted(names, key=id_names.names_a_position, reverse=True):
        if spelt_request and name in evidence.glance.columns and _is_position(evidence, name, spelt_request):
            return name
    return None


def _is_position(evidence: Evidence, name: str, request: str) -> bool:
    """Return whether a column that is named like a position behaves like one."""
    sample = evidence.sample.where(pc.not_equal(evidence.sample.columns[name], "").to_numpy(False))
    if not len(sample) or pc.ascii_is_decimal(sample.columns[name]).false_count:
        return False
    places = cells.numbers(sample, name)
    index = evidence.index_of_sample(request)
    row_spans = index.find(sample)
    groups = RequestGroups.of(index.ids[row_spans])
    sizes = groups.sizes[groups.sizes > 1]
    if len(sizes) < _MIN_REQUESTS or np.mean(_distinct_cells(sample, name, groups) == sizes) < _NEARLY_ALL:
        return False
    if places.min() > 1:
        return False
    if id_names.names_a_position(name):  # it may have gaps, where rows were not viewed or not kept
        return bool(np.median(places) <= MAX_REQUEST_ROWS)
    if np.mean(places <= index.spans.sizes[row_spans]) >= _NEARLY_ALL:
        return True
    index = evidence.index_of_all_rows(request)  # the sample may have only a part of each request
    return bool(np.mean(places <= index.spans.sizes[index.find(sample)]) >= _NEARLY_ALL)


def _distinct_cells(sample: Chunk, column: str, groups: RequestGroups) -> np.ndarray:
    """Return how many different cells of a column each request of several rows has."""
    codes = pc.dictionary_encode(sample.columns[column]).indices.to_numpy()
    pairs = np.unique(groups.numbers * len(sample) + codes)
    return np.bincount(pairs // len(sample))[groups.sizes > 1]


def _durations(spans: Spans) -> np.ndarray:
    """Return the microseconds from the first row to the last of each request that has several."""
    return (spans.lasts - spans.firsts)[spans.sizes > 1]


def _share_a_moment(spans: Spans) -> bool:
    """Return whether there are requests of several rows, and nearly all of them were logged at once."""
    durations = _durations(spans)
    return len(durations) >= _MIN_REQUESTS and bool(np.mean(durations <= _SAME_MOMENT) >= _SURELY_ALL)


def _recurs(spans: Spans) -> bool:
    """Return whether more than a few ids are used again after a pause."""
    hashes = spans.hashes[spans.hashes != ALONE]
    return bool(np.mean(hashes[1:] != hashes[:-1]) < _SURELY_ALL)
