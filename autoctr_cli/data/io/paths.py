"""List the data files behind a path, a folder or a glob."""

import contextlib
import functools
import glob
import itertools
import logging
import re
from pathlib import Path

import pyarrow as pa

from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io import sidecars
from autoctr_cli.data.io.delta import delta_file, live_delta_files
from autoctr_cli.data.io.lakes import refuse_unreadable_tables
from autoctr_cli.data.io.spark import committed_files
from autoctr_cli.data.io.streams import FAULTS, first_bytes

log = logging.getLogger(__name__)

Files = dict[str, list[Path]]  # by config key, such as `path`, `test_path` or what `join_key` gives

_EMPTY_BYTES = 200  # a compressed file that holds nothing is smaller than this
_SHOWN_FILES = 3  # in a message


def dataset_files(spec: DatasetSpec) -> Files:
    """Return the files behind each path that the config sets, including side tables and outcomes."""
    if spec.path is None:
        raise UserError("dataset.path is not set. Name a file, folder or glob: dataset.path=clicks.csv")
    if spec.source and not matching_files(spec.path):
        raise UserError(
            f"No {spec.name} data at {spec.path}.\nGet {spec.source}\n"
            "Then put it there, or point at it with dataset.path=FILE."
        )
    patterns = {key: getattr(spec, key) for key in PATH_KEYS}
    files = {key: find_files(pattern, f"dataset.{key}") for key, pattern in patterns.items() if pattern}
    for number, join in enumerate(spec.joins):
        files[join_key(number)] = find_files(join.path, join.setting)
    for number, events in enumerate(spec.events):
        files[event_key(number)] = find_files(events.path, events.setting)
    outcome_paths: set[Path] = set()
    for number, outcome in enumerate(spec.outcomes):
        files[outcome_key(number)] = find_files(outcome.path, "dataset.outcomes")
        outcome_paths.update(path.resolve() for path in files[outcome_key(number)])
    # A folder or glob at `path` may also match the held-out files or the outcomes, which it must not hold.
    valid, test = ({path.resolve() for path in files.get(key, [])} for key in ("valid_path", "test_path"))
    training = [path for path in files["path"] if path.resolve() not in valid | test | outcome_paths]
    if valid & test or not training:
        log.warning("One file was given for two splits, so the held-out scores are too optimistic.")
    return files | {"path": training or files["path"]}


def join_key(number: int) -> str:
    """Return the key in `Files` of the side table at this position in `dataset.joins`."""
    return f"joins.{number}"


def event_key(number: int) -> str:
    """Return the key in `Files` of the table at this position in `dataset.events`."""
    return f"events.{number}"


def side_table_keys(spec: DatasetSpec) -> list[str]:
    """Return the keys in `Files` of `DatasetSpec.joined_tables`."""
    profile = ["profile_path"] if spec.profile_path else []
    return [*map(join_key, range(len(spec.joins))), *profile, *map(event_key, range(len(spec.events)))]


def outcome_key(number: int) -> str:
    """Return the key in `Files` of the entry at this position in `dataset.outcomes`."""
    return f"outcomes.{number}"


def find_files(pattern: str, key: str) -> list[Path]:
    """Return the files with rows that a path, folder or glob names, with `part.2` before `part.10`.

    Empty, uncommitted and sidecar files of a folder or glob are left out. `key` is the config key that an
    error names.
    """
    files = matching_files(pattern)
    if not files:
        raise UserError(f"{key}: no file at {pattern}.")
    if files == [Path(pattern).expanduser()]:
        if files[0].suffix == ".parquet":
            live_delta_files(files)  # a named file is read in any case, without the rows deleted by now
        return files
    refuse_unreadable_tables(files)
    files = committed_files(live_delta_files(files))
    if not files:
        raise UserError(f"{key}: no file at {pattern} is part of a finished commit, so there are no rows.")
    files = _without_sidecars(files)
    filled = [path for path in files if not _is_empty(path)]
    return sorted(filled or files, key=_natural_order)


def matching_files(pattern: str) -> list[Path]:
    """Return the named file, or the files of a folder or glob without a writer's markers and work folders."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        return _files_below(path)
    if path.exists():
        return [path] if path.is_file() else []
    fixed_parts = len(list(itertools.takewhile(lambda part: not glob.has_magic(part), path.parts)))
    files = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return [
        file for file in files if file.is_file() and not sidecars.is_writer_file(file.parts[fixed_parts:])
    ]


def _files_below(folder: Path) -> list[Path]:
    """List a folder's files at any depth, without those that are hidden or that a writer keeps for itself."""
    import pyarrow.dataset

    root = folder.resolve()
    listed = pyarrow.dataset.dataset(root, pa.schema([]), "parquet", ignore_prefixes=["."]).files
    files = (Path(name).relative_to(root) for name in listed)
    return [
        folder / file
        for file in files
        if not (sidecars.is_hidden(file.parts) or sidecars.is_writer_file(file.parts))
    ]


def _without_sidecars(files: list[Path]) -> list[Path]:
    """Leave out the files that are named like a manifest or a checksum, unless all the files are.

    A name can mislead, so the user is told which files were left out.
    """
    left_out = sorted(filter(sidecars.is_sidecar, files))
    if not left_out or len(left_out) == len(files):
        return files
    more = f" and {len(left_out) - _SHOWN_FILES:,} more" if len(left_out) > _SHOWN_FILES else ""
    _announce(", ".join(map(str, left_out[:_SHOWN_FILES])) + more)
    return list(itertools.filterfalse(sidecars.is_sidecar, files))


@functools.lru_cache(maxsize=64)
def _announce(left_out: str) -> None:
    """Log the files that are left out. The cache logs them once, although a folder is listed many times."""
    log.info("Not read as rows: %s", left_out)


def partition_values(path: Path) -> dict[str, str | None]:
    """Return the partition values that all the rows of a file share, by column.

    They come from the log of its Delta table, or else from the `name=value` folders right above it.
    """
    if delta := delta_file(path):
        return dict(delta.partition)
    above = (folder.name for folder in path.absolute().parents)
    folders = list(itertools.takewhile(lambda name: "=" in name[1:], above))[::-1]
    if not folders:
        return {}
    import pyarrow.dataset

    names = dict.fromkeys((folder.partition("=")[0] for folder in folders), pa.string())
    with contextlib.suppress(pa.ArrowException):
        expression = pyarrow.dataset.HivePartitioning(pa.schema(names)).parse("/".join([*folders, ""]))
        cells = pyarrow.dataset.get_partition_keys(expression)
        return {name: cells.get(name) for name in names}
    return {}


def _is_empty(path: Path) -> bool:
    """Return whether a file has no content once it is decompressed."""
    with contextlib.suppress(*FAULTS):  # reading it will say what is wrong
        size = path.stat().st_size
        return not size or (size < _EMPTY_BYTES and not first_bytes(path, 1))
    return False


def _natural_order(path: Path) -> list[tuple[list[str | int], str]]:
    """Return a sort key that compares runs of digits as numbers, so that `part.2` precedes `part.10`."""
    key = []
    for name in path.parts:
        pieces = re.split(r"([0-9]+)", name)  # the runs of digits are at the odd positions
        key.append(([int(piece) if position % 2 else piece for position, piece in enumerate(pieces)], name))
    return key
