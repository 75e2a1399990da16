"""Compare the columns of a table's files, which need not all have the same ones."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from autoctr_cli.config.dialect import Dialect
from autoctr_cli.data.io.layout import fold_name
from autoctr_cli.data.io.paths import partition_values
from autoctr_cli.data.io.reader import column_names, own_columns


def partial_columns(paths: Sequence[Path], dialect: Dialect, expected: Collection[str]) -> dict[str, Path]:
    """Return the columns that only some of the files have, each with the first file that lacks it.

    A column is spelt as in the first file that has it. `expected` holds names that help to find a header.
    """
    if len(paths) < 2:
        return {}
    headers = {
        path: {fold_name(name): name for name in column_names(path, dialect, expected)} for path in paths
    }
    file_counts = Counter(key for header in headers.values() for key in header)
    spellings = {key: name for header in reversed(headers.values()) for key, name in header.items()}
    partial = (key for key, count in file_counts.items() if count < len(headers))
    return {spellings[key]: next(path for path in paths if key not in headers[path]) for key in partial}


def useless_partitions(
    paths: Sequence[Path], others: Sequence[Path], dialect: Dialect, expected: Collection[str]
) -> set[str]:
    """Return the partition columns, from `name=value` folders, that are of no use as features.

    Such a column has the same value for all the `paths`, or is absent from one of the `others`, which are
    the held-out files.
    """
    names = set(partition_values(paths[0]))
    if not names:
        return set()
    names -= set(own_columns(paths[0], dialect, expected))
    partitions = list(map(partition_values, paths))
    other_headers = [column_names(path, dialect, expected) for path in others]
    varied = {name for name in names if len({values.get(name) for values in partitions}) > 1}
    return names - varied.intersection(*other_headers)
