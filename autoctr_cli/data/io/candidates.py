"""Turn rows that each list a request's candidates into one row for each candidate.

A candidate's row repeats the other cells of its request. It gains the columns that `CandidateLists` names:
the item, its label, its place in the list, and an id for the request if the file has none.
"""

import contextlib
import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.config.log_forms import CandidateLists
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import cells, lists
from autoctr_cli.data.io.chunk import Chunk, candidate_numbers, file_rows
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS, fold_name

# What `ListReader.oddities` counts.
EMPTY_LISTS = "empty lists"
REPEATS = "repeats"
UNSHOWN_CLICKS = "unshown clicks"

# A chunk of candidates ends with the request that reaches either limit, so that memory stays bounded.
_CHUNK_ROWS = 200_000
_CHUNK_BYTES = 32 << 20
_SEPARATORS = (",", ";", "^", "\x02", " ")  # tried in turn; a space is last, since it may be part of an id
_LABEL = r"[+-]?[\pL\pN]+(?:\.\d+)?"
_ID_BYTES = 8
_FLAGS = ("0", "false", "1", "true")  # the first two say that a candidate was not clicked


class _Listed(NamedTuple):
    """The candidates of some requests, in the order of the file."""

    items: pa.Array  # [candidates]
    requests: np.ndarray  # [candidates]: the position of each one's request in its chunk
    labels: pa.Array | None  # [candidates]: as text, or None if they were not asked for


class ListReader:
    """Expands the chunks of one file or frame, which it must be given in order.

    >>> from autoctr_cli.config.dataset import Candidates, DatasetSpec
    >>> dialect = DatasetSpec(label="click", candidates=Candidates("shown", label_after="-")).dialect
    >>> requests = Chunk("log.tsv", np.array([1]), {"shown": pa.array(["N1-0 N7-1"])}, dialect)
    >>> [rows] = ListReader.of(dialect, ["shown"]).expand(requests, ["item_id", "click"])
    >>> pa.table(rows.columns).to_pydict()
    {'item_id': ['N1', 'N7'], 'click': ['0', '1']}

    Attributes:
        request_columns: The table's columns whose cells every candidate of a request gets.
        new_columns: The columns that the candidates gain.
        columns: Both together.
        separator: The text between the candidates of a list, or None while no list has shown it.
        oddities: What `count_oddities` has found so far.
    """

    def __init__(self, form: CandidateLists, dialect: Dialect, names: Sequence[str]) -> None:
        self._form = form
        self._dialect = dialect
        list_columns = set(map(fold_name, form.list_columns))
        self.request_columns = [name for name in names if fold_name(name) not in list_columns]
        self._has_clicked = fold_name(form.clicked or "") in map(fold_name, names)
        label = form.label if form.label_after or self._has_clicked else None
        offered = filter(None, [form.request, form.item, form.position, label])
        self.new_columns = [name for name in offered if not _has(self.request_columns, name)]
        self._request_hashes = np.empty(0, np.uint64)  # sorted, of the requests that have been given an id
        self.columns = [*self.request_columns, *self.new_columns]
        self.separator = form.separator
        self.oddities = Counter[str]()

    @classmethod
    def of(cls, dialect: Dialect, names: Sequence[str], needs_labels: bool = True) -> "ListReader | None":
        """Return a reader for a table with the columns `names`, or None if its rows are plain already.

        A list without labels is refused where they are wanted, unless `needs_labels` is false.
        """
        form = dialect.candidates
        if not (form and _has(names, form.column)):
            return None
        if form.label and not needs_labels:
            dialect = replace(dialect, optional=(*dialect.optional, form.label))
        reader = cls(form, dialect, names)
        # Rows that were expanded elsewhere may still carry their request's list beside their own item.
        return reader if reader._adds(form.item) else None

    def lacking(self, wanted: Sequence[str]) -> list[str]:
        """Return the `wanted` columns that the rows cannot have, and that are not optional either."""
        return [name for name in wanted if not _has([*self.columns, *self._dialect.optional], name)]

    def sources(self, wanted: Sequence[str]) -> list[str]:
        """Return the table's own columns from which `expand` makes the `wanted` ones."""
        form = self._form
        sources = [form.column, *(name for name in wanted if not self._adds(name))]
        if form.clicked and self._makes(form.label, wanted):
            sources.append(form.clicked)
        if self._makes(form.request, wanted):
            sources += self._identifying_columns
        return list(dict.fromkeys(sources))

    def expand(self, requests: Chunk, wanted: Sequence[str]) -> Iterator[Chunk]:
        """Yield the `wanted` columns for the candidates of a chunk of `sources`. No request is cut in two."""
        form = self._form
        listed = self._listed(requests, with_labels=self._makes(form.label, wanted))
        starts = np.searchsorted(listed.requests, np.arange(len(requests)))
        places = np.arange(len(listed.items)) - starts[listed.requests] + 1
        by_candidate = {
            fold_name(form.item): listed.items,
            fold_name(form.label or ""): listed.labels,
            fold_name(form.position or ""): pa.array(places),
        }
        by_request = {name: requests.columns[name] for name in wanted if not self._adds(name)}
        if self._makes(form.request, wanted):
            ids = self._request_ids(requests, listed)
            by_request |= {name: ids for name in wanted if fold_name(name) == fold_name(form.request)}
        request_bytes = sum(column.nbytes for column in by_request.values()) // len(requests)
        chunk_rows = min(_CHUNK_ROWS, _CHUNK_BYTES // (request_bytes + 1) + 1)
        for piece in _pieces(starts, len(listed.items), chunk_rows):
            repeated = listed.requests[piece]
            columns = {
                name: by_request[name].take(repeated)
                if name in by_request
                else by_candidate[fold_name(name)][piece]
                for name in wanted
            }
            yield replace(
                requests, rows=candidate_numbers(requests.rows[repeated], places[piece]), columns=columns
            )

    def expand_all(self, requests: Chunk, wanted: Sequence[str]) -> tuple[np.ndarray, pa.Table]:
        """Expand rows in memory. Return each candidate's row in `requests`, and the `wanted` columns.

        The label column is left out if no list has labels.
        """
        chunks = list(self.expand(requests, wanted)) if len(requests) else []
        if not chunks:
            return np.empty(0, int), pa.table({name: pa.array([], pa.string()) for name in wanted})
        table = pa.concat_tables(pa.table(chunk.columns) for chunk in chunks)
        label = self._form.label
        if (
            self._form.label_after
            and self._makes(label, wanted)
            and pc.all(pc.equal(table[label], "")).as_py()
        ):
            table = table.drop_columns([label])
        return np.concatenate([file_rows(chunk.rows) for chunk in chunks]), table

    def count_oddities(self, requests: Chunk) -> None:
        """Add to `oddities` the empty lists, the repeated candidates and the clicks on what was not shown."""
        listed = self._listed(requests, with_labels=False)
        self.oddities[EMPTY_LISTS] += len(requests) - len(np.unique(listed.requests))
        shown, clicked = self._shown_and_clicked(requests, listed.items, listed.requests)
        self.oddities[REPEATS] += len(shown) - len(np.unique(shown))
        self.oddities[UNSHOWN_CLICKS] += len(np.setdiff1d(clicked, shown))

    def _adds(self, name: str) -> bool:
        return _has(self.new_columns, name)

    def _makes(self, name: str | None, wanted: Sequence[str]) -> bool:
        """Return whether a column is both wanted and one that this reader adds."""
        return bool(name and self._adds(name) and _has(wanted, name))

    def _listed(self, requests: Chunk, with_labels: bool) -> _Listed:
        form = self._form
        self.separator = self.separator or self._separator_in(requests, form.column, self._separators)
        items, item_requests = _items(requests, form.column, self.separator)
        if form.label_after:
            return self._with_labels_apart(requests, items, item_requests, with_labels)
        if not with_labels:
            return _Listed(items, item_requests, None)
        shown, clicked = self._shown_and_clicked(requests, items, item_requests)
        # A candidate that is listed twice was still clicked once, so only its first row gets the click.
        _, first_rows = np.unique(shown, return_index=True)
        labels = np.zeros(len(shown), np.uint8)
        labels[first_rows] = np.isin(shown[first_rows], clicked)
        return _Listed(items, item_requests, pa.array(labels))

    @property
    def _separators(self) -> tuple[str, ...]:
        return (self._dialect.list_separator, *_SEPARATORS)

    def _separator_in(self, requests: Chunk, column: str, separators: Sequence[str]) -> str | None:
        """Return the first of the `separators` that a column's lists hold."""
        if lists.is_list(requests.columns[column]):
            return None
        text = lists.braces_as_brackets(cells.keys(requests, column))
        text = text.filter(pc.invert(pc.match_substring_regex(text, lists.BRACKETS)))
        for separator in separators:
            if separator != self._form.label_after and pc.match_substring(text, separator).true_count:
                return separator
        return None

    def _shown_and_clicked(
        self, requests: Chunk, items: pa.Array, item_requests: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a code for each candidate and each click, equal for the same request and item.

        The clicks are listed by their ids, or as one flag for each candidate.
        """
        column = self._form.clicked
        clicks = items[:0]
        click_requests = item_requests[:0]
        if column and column in requests.columns:
            # The clicks may have a separator of their own, but it cannot be text that an id holds.
            ids = items.unique()
            unused = [text for text in self._separators if not pc.match_substring(ids, text).true_count]
            separator = self._separator_in(requests, column, [*filter(None, [self.separator]), *unused])
            clicks, click_requests = _items(requests, column, separator or self.separator)
        coded = pc.dictionary_encode(pa.concat_arrays([items, clicks]))
        codes = np.r_[item_requests, click_requests] * len(coded.dictionary) + coded.indices.to_numpy()
        shown, clicked = np.split(codes, [len(items)])
        if np.array_equal(item_requests, click_requests):
            flags = pc.index_in(pc.ascii_lower(clicks), pa.array(_FLAGS))
            # 0 and 1 may be ids too, but then each is one of its request's candidates, and is listed once.
            if not flags.null_count and len(np.intersect1d(clicked, shown)) < len(clicked):
                return shown, shown[flags.to_numpy() >= _FLAGS.index("1")]
        return shown, clicked

    def _with_labels_apart(
        self, requests: Chunk, entries: pa.Array, entry_requests: np.ndarray, with_labels: bool
    ) -> _Listed:
        """Split entries such as `N123-1` into items and labels.

        A list that is only to be scored may have no labels, and its ids may hold the same mark. So a list
        counts as labelled only if every entry ends in a label.
        """
        form = self._form
        coded = pc.dictionary_encode(entries)
        mark = re.escape(form.label_after or "")
        parts = pc.extract_regex(coded.dictionary, rf"^(?P<item>.+?){mark}(?P<label>{_LABEL})$")
        items, labels = parts.flatten()
        is_label = labels.is_valid()
        if not form.graded:
            spelling = pc.ascii_lower(cells.tidied(labels, self._dialect, form.column))
            is_label = pc.is_in(spelling, pa.array(cells.NO_CLICK + cells.CLICK))
        lacks_label = ~is_label.take(coded.indices).to_numpy(zero_copy_only=False)
        may_lack_labels = not with_labels or _has(self._dialect.optional, form.label or "")
        if lacks_label.any() and not may_lack_labels:
            index = int(lacks_label.argmax())
            entry = entries[index].as_py()[:SHOWN_CHARACTERS]
            raise requests.refuse(
                form.column,
                entry_requests[index],
                f"lists {entry!r}, which does not end in {form.label_after!r} and a label such as 0 or 1. "
                "Add the label, or see label_after in dataset.candidates.",
            )
        is_unlabelled = pa.array(np.isin(entry_requests, entry_requests[lacks_label]))
        items = pc.if_else(is_unlabelled, entries, items.take(coded.indices))
        return _Listed(items, entry_requests, pc.if_else(is_unlabelled, "", labels.take(coded.indices)))

    @property
    def _identifying_columns(self) -> list[str]:
        labels = (self._dialect.label, *self._dialect.other_labels)
        return sorted((name for name in self.request_columns if not _has(labels, name)), key=fold_name)

    def _request_ids(self, requests: Chunk, listed: _Listed) -> pa.Array:
        """Return an id for each request of a table that has none.

        The id comes from the request's cells without its labels. So it is the same when the row is given
        again, in any file, whereas a row's number would recur with other requests in tomorrow's file.
        """
        texts = [pc.binary_join(lists.gathered(listed.items, listed.requests, len(requests)), " ")]
        for name in self._identifying_columns:
            with contextlib.suppress(UserError):  # a column that is not text may be one that nothing reads
                texts.append(cells.keys(requests, name))
        contents = pc.binary_join_element_wise(*texts, "\t").cast(pa.binary()).to_pylist()
        digests = b"".join(hashlib.blake2b(content, digest_size=_ID_BYTES).digest() for content in contents)
        hashes = np.frombuffer(digests, "<u8")
        ids = pa.array(hashes + self._earlier_equals(hashes)).cast(pa.string())
        return pc.binary_join_element_wise("r", ids, "")  # a spreadsheet would round a bare number

    def _earlier_equals(self, hashes: np.ndarray) -> np.ndarray:
        """Count for each request the equal ones before it in the table, which are requests of their own."""
        earlier = self._request_hashes
        counts = earlier.searchsorted(hashes, "right") - earlier.searchsorted(hashes)
        order = np.argsort(hashes, kind="stable")
        in_order = hashes[order]
        counts[order] += np.arange(len(hashes)) - in_order.searchsorted(in_order)
        self._request_hashes = np.insert(earlier, earlier.searchsorted(in_order), in_order)
        return counts.astype(np.uint64)


def _has(names: Sequence[str], name: str) -> bool:
    return fold_name(name) in map(fold_name, names)


def _items(requests: Chunk, column: str, separator: str | None) -> lists.Items:
    """Return the key and the request of each item of a column's lists."""
    separators = {column: separator} if separator else {}
    return cells.items(
        replace(requests, dialect=replace(requests.dialect, list_separators=separators)), column
    )


def _pieces(starts: np.ndarray, candidate_count: int, size: int) -> Iterator[slice]:
    """Cut the candidates into slices of about `size`, but only at the `starts` of requests."""
    bounds = np.r_[starts, candidate_count]
    start = 0
    while start < candidate_count:
        stop = int(bounds[bounds.searchsorted(min(start + size, candidate_count))])
        yield slice(start, stop)
        start = stop
