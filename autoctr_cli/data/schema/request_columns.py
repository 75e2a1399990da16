"""Recognise the columns of `dataset.request` and `dataset.position` where the config does not name them.

Either would be a poor feature: a request's id never recurs, and a position is not known when ranking. The
rows of a request share their time and their user, and differ in their item. The less a column's name says,
the more of that its cells must show. Only the files at `dataset.path` are read, and no label is looked at.
"""

import functools
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dataset import DatasetSpec
from autoctr_cli.core.requests import ALONE, MAX_REQUEST_ROWS, RequestGroups
from autoctr_cli.data.io import cells
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.paths import dataset_files
from autoctr_cli.data.io.reader import Chunk
from autoctr_cli.data.schema import id_names, time_names
from autoctr_cli.data.schema.column_uses import column_uses, refuse_second_uses
from autoctr_cli.data.schema.inference import are_calendar_times, infer_role
from autoctr_cli.data.schema.keys import NO_MOMENT, SECOND, is_calendar, row_keys
from autoctr_cli.data.schema.request_index import RequestIndex
from autoctr_cli.data.schema.requests import Spans
from autoctr_cli.data.schema.splits import Log
from autoctr_cli.data.schema.time_candidates import first_rows, rows_with_labels

log = logging.getLogger(__name__)

_GLANCE_ROWS = 10_000  # enough to see that the rows of a column's values do not share their times
_SAMPLE_ROWS = 200_000  # even in a shuffled log, some requests have several rows among so many
_LONG_CELL_BYTES = 200  # on average; no id is as long
_MIN_REQUESTS = 10  # fewer requests of several rows show nothing
_NEARLY_ALL = 0.9  # the share of the requests that must follow a rule, since every log has a few odd ones
_SURELY_ALL = 0.99  # that share for the rules which tell a request from a user who seldom returns
_LARGEST_SHARE = 0.25  # a value that has more of the rows than this is a category
_SAME_MOMENT = 2 * SECOND  # rows that were scored together are logged this close to each other
_LONGEST_VIEWING = 600 * SECOND  # unless each is logged when it is scrolled into view
_MINUTE = 60 * SECOND
_FEW_VALUES = 5  # a column with no more values than this is a kind of event, and not an item
_TO_UNDO = "If that is wrong, give the column a role, or set dataset.infer_requests=false."


def with_requests_decided(spec: DatasetSpec) -> DatasetSpec:
    """Return the spec with the `request` and `position` that the log shows, and with `infer_requests` off.

    The event time must be decided first. A run stores the result, so it is continued with the same columns
    whatever a later release would recognise. A column that the config drops or gives a use is never taken.
    """
    refuse_second_uses(spec)
    decided = replace(spec, infer_requests=False)
    if not (spec.infer_requests and spec.infer_roles) or spec.generate or spec.candidates:
        return decided
    # No label is needed, so the outcomes are not joined.
    source = Log(replace(spec, outcomes=()), dataset_files(spec)).with_all_columns()[0]
    evidence = _Evidence(source)
    if not spec.request and (request := _find_request(evidence)):
        log.info("Column %r holds requests, so it is dataset.request and no feature. %s", request, _TO_UNDO)
        decided = replace(decided, request=request)
    if decided.request and not spec.position and (position := _find_position(evidence, decided.request)):
        log.info(
            "Column %r holds positions, so it is dataset.position and no feature. %s", position, _TO_UNDO
        )
        decided = replace(decided, position=position)
    return decided


@dataclass(frozen=True)
class _Evidence:
    """What the log's own files show. Nothing is read until it is needed."""

    source: Log

    @functools.cached_property
    def names(self) -> list[str]:
        """The columns that may be read, which are all but the labels and the dropped ones."""
        spec = self.source.spec
        needed = _folded([spec.time, spec.request])
        unread = _folded([*spec.label_names, *spec.drop]) - needed
        return [name for name in self.source.names if fold_name(name) not in unread]

    @functools.cached_property
    def free_names(self) -> list[str]:
        """The columns for which the config has no use."""
        spec = self.source.spec
        used = _folded(spec.drop).union(*column_uses(spec).values())
        return [name for name in self.names if fold_name(name) not in used]

    @functools.cached_property
    def time(self) -> str | None:
        """The event time, unless it is no column of the log's own files."""
        return self.spelt(self.source.spec.time)

    @functools.cached_property
    def timed_source(self) -> Log:
        """The log, with what it takes to read its times."""
        return self.source.with_day_order([self.time]) if self.time else self.source

    @functools.cached_property
    def glance(self) -> Chunk:
        """A few first rows of the `names`, without the columns of long cells, such as texts and vectors."""
        source = self.timed_source
        no_rows = Chunk(source.files["path"][0], np.arange(0), {}, source.dialect)
        chunk = next(rows_with_labels(source, self.names), no_rows)
        short_columns = {
            name: column
            for name, column in chunk.columns.items()
            if name in self.names and column.nbytes <= _LONG_CELL_BYTES * len(chunk)
        }
        return replace(chunk, columns=short_columns).part(0, _GLANCE_ROWS)

    @functools.cached_property
    def sample(self) -> Chunk:
        """The first rows of the columns that the `glance` has, as keys."""
        keys = first_rows(self.timed_source, list(self.glance.columns), _SAMPLE_ROWS)
        return replace(self.glance, rows=np.arange(max(map(len, keys.values()), default=0)), columns=keys)

    def spelt(self, name: str | None) -> str | None:
        """Return the one of `names` that the config means by this name, or None."""
        return next((column for column in self.names if fold_name(column) in _folded([name])), None)

    def index_of_sample(self, column: str) -> RequestIndex:
        """Return the requests that a column would give in the `sample`."""
        return RequestIndex.of(lambda: [self.sample], column, self.time)

    def index_of_all_rows(self, column: str) -> RequestIndex:
        """Return the requests that a column would give in the whole log, which takes a pass over it."""
        columns = [column, *filter(None, [self.time])]
        return RequestIndex.of(lambda: rows_with_labels(self.timed_source, columns), column, self.time)


def _find_request(evidence: _Evidence) -> str | None:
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
    return next(
        (name for name in _columns_of_one_moment(evidence) if _is_unnamed_request(evidence, name)), None
    )


def _is_named_request(evidence: _Evidence, name: str) -> bool:
    """Return whether a column that is named like a request's id behaves like one."""
    index = evidence.index_of_sample(name)
    if not _groups_candidates(evidence, index) or np.median(_durations(index.spans)) > _LONGEST_VIEWING:
        return False
    # A counter that starts again each day makes a `request_id` recur. An `auction_id` that does is an item.
    return id_names.names_a_request(name) or not _recurs(index.spans)


def _is_unnamed_request(evidence: _Evidence, name: str) -> bool:
    """Return whether a column holds requests by its cells alone.

    The whole log decides, since in the first seconds of a busy one each user has only one request too.
    """
    if not _are_ids(name, evidence.sample.columns[name]):
        return False
    if not _groups_candidates(evidence, evidence.index_of_sample(name)):
        return False
    spans = evidence.index_of_all_rows(name).spans
    return _share_a_moment(spans) and not _recurs(spans)


def _columns_of_one_moment(evidence: _Evidence) -> Iterator[str]:
    """Yield the columns whose equal cells share their time in the log's first rows."""
    names = [
        name
        for name in evidence.free_names
        if not (id_names.names_an_entity(name) or time_names.names_a_time_or_its_key(name))
    ]
    if not (evidence.time and names and evidence.time in evidence.glance.columns):
        return
    glance = evidence.glance
    moments = RequestIndex.of(lambda: [glance], evidence.time, evidence.time).moments(glance)
    known_moments = moments[moments != NO_MOMENT]
    # Rows may share a day, an hour or a minute for many reasons, and the steps of a counter may be days.
    if not (known_moments % _MINUTE).any() or not is_calendar(glance, evidence.time):
        return
    for name in filter(glance.columns.__contains__, names):
        spans = Spans.of_rows(row_keys(glance, name), moments).merged()
        if _share_a_moment(spans) and not _recurs(spans):
            yield name


def _are_ids(name: str, keys: pa.Array) -> bool:
    """Return whether cells are codes or a counter. A text, a measure or a time may be a request's own too."""
    filled = keys.filter(pc.not_equal(keys, ""))
    if pc.match_substring_regex(filled, r"^[\w:-]+$").false_count or are_calendar_times(filled):
        return False
    return infer_role(name, filled.unique()) in ("categorical", "row_id")


def _groups_candidates(evidence: _Evidence, index: RequestIndex) -> bool:
    """Return whether the sample's requests are many and small, each with one user and with several items."""
    sample = evidence.sample
    groups = RequestGroups.of(index.ids[index.find(sample)])
    sizes = groups.sizes[groups.sizes > 1]
    if len(sizes) < _MIN_REQUESTS or np.median(sizes) > MAX_REQUEST_ROWS:
        return False
    if sizes.max() > _LARGEST_SHARE * len(sample):
        return False
    spec = evidence.source.spec
    user = evidence.spelt(spec.user) or next(filter(id_names.names_a_person, evidence.names), None)
    if user and user in sample.columns and np.mean(_distinct_cells(sample, user, groups) == 1) < _NEARLY_ALL:
        return False
    # An impression that is logged again with its click has rows that differ too, but not in their item.
    item = evidence.spelt(spec.item)
    items = [name for name in sample.columns if name == item] or [
        name
        for name, keys in sample.columns.items()
        if name != evidence.time and len(keys.unique()) > _FEW_VALUES
    ]
    return any(np.mean(_distinct_cells(sample, name, groups) > 1) >= _NEARLY_ALL for name in items)


def _find_position(evidence: _Evidence, request: str) -> str | None:
    """Return the column that gives each row of a request a place of its own, or None."""
    names = filter(id_names.may_name_a_position, evidence.free_names)
    spelt_request = evidence.spelt(request)
    for name in sorted(names, key=id_names.names_a_position, reverse=True):
        if spelt_request and name in evidence.glance.columns and _is_position(evidence, name, spelt_request):
            return name
    return None


def _is_position(evidence: _Evidence, name: str, request: str) -> bool:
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


def _folded(names: Iterable[str | None]) -> set[str]:
    return {fold_name(name) for name in names if name}
