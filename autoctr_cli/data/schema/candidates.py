"""Check a log whose rows list their candidates, before it is read. `io/candidates.py` expands the lists."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.candidates import EMPTY_LISTS, REPEATS, UNSHOWN_CLICKS, ListReader
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.reader import locate, written_chunks, written_columns

_NOTICES = {
    EMPTY_LISTS: "{count:,} rows of {source} list no candidate. They are left out.",
    REPEATS: "{count:,} candidates of {source} repeat one of the same list. Each counts as an impression.",
    UNSHOWN_CLICKS: (
        "{count:,} clicked ids of {source} are not among their row's candidates. They are ignored. If they "
        "were shown, write them as the list does."
    ),
}


def check_list_columns(path: Path, dialect: Dialect) -> None:
    """Refuse a training file that lacks the columns of `dataset.candidates`, or has those that it adds."""
    form = dialect.candidates
    if not form:
        return
    names = written_columns(path, dialect, form.list_columns)
    try:
        list_positions = [locate(name, names, path) for name in form.list_columns]
    except UserError as error:
        raise UserError(f"{error} See dataset.candidates, and dataset.columns if it has no header.") from None
    taken = {fold_name(name) for position, name in enumerate(names) if position not in list_positions}
    for key, name in (("item", form.item), ("label", form.label)):
        if name and fold_name(name) in taken:
            raise UserError(
                f"dataset.candidates would add a column {name!r}, which {path} has already. "
                f"Give the new one another name with dataset.{key}=NAME."
            )


def survey_lists(paths: Sequence[Path], dialect: Dialect) -> tuple[Dialect, list[str]]:
    """Read the files' lists once. Return the dialect with their separator, and a warning for each oddity.

    A model keeps the separator, since lists of one candidate would not show it.
    """
    form = dialect.candidates
    if not form:
        return dialect, []
    readers = {}
    for path in paths:
        names = written_columns(path, dialect, form.list_columns)
        if reader := ListReader.of(dialect, names):
            # With the request's other cells, a row with an empty list is not taken for a blank line.
            wanted = [*reader.sources([name for name in reader.columns if name == form.label]), names[0]]
            for requests in written_chunks(path, dialect, list(dict.fromkeys(wanted)), keep_blank=False):
                reader.count_oddities(requests)
            readers[path] = reader
    notices = []
    for oddity, notice in _NOTICES.items():
        counts = {
            path: reader.oddities[oddity] for path, reader in readers.items() if reader.oddities[oddity]
        }
        if counts:
            source = next(iter(counts)) if len(counts) == 1 else f"{len(counts):,} files"
            notices.append(notice.format(count=sum(counts.values()), source=source))
    separators = {reader.separator for reader in readers.values()} - {None}
    if len(separators) == 1:
        dialect = replace(dialect, candidates=replace(form, separator=separators.pop()))
    return dialect, notices
