"""The columns of a table that is saved as several files, which need not all have the same."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from autoctr_cli.config.dataset import Dialect
from autoctr_cli.data.io.layout import fold
from autoctr_cli.data.io.paths import partition
from autoctr_cli.data.io.reader import column_names, own_columns


def partial_columns(paths: Sequence[Path], dialect: Dialect, expected: Collection[str]) -> dict[str, Path]:
    """The columns that only some of the files have, each with the first file that lacks it."""
    if len(paths) < 2:
        return {}
    headers = {path: {fold(name): name for name in column_names(path, dialect, expected)} for path in paths}
    counts = Counter(name for header in headers.values() for name in header)
    spelt = {key: name for header in reversed(headers.values()) for key, name in header.items()}
    partial = (key for key, count in counts.items() if count < len(headers))
    return {spelt[key]: next(path for path in paths if key not in headers[path]) for key in partial}


def idle_folders(
    paths: Sequence[Path], others: Sequence[Path], dialect: Dialect, expected: Collection[str]
) -> set[str]:
    """The `name=value` folders that give no feature: they do not vary, or the `others` files lack them."""
    if not (names := set(partition(paths[0]))):
        return set()
    names -= set(own_columns(paths[0], dialect, expected))
    values, held = list(map(partition, paths)), [column_names(path, dialect, expected) for path in others]
    varied = {name for name in names if len({each.get(name) for each in values}) > 1}
    return names - varied.intersection(*held)
