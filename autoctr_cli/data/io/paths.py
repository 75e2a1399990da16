"""The files behind a path, a folder or a glob."""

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

Files = dict[str, list[Path]]  # by path key, or by `join_key`

_EMPTY_BYTES = 200  # the most that an archive of nothing takes


def dataset_files(spec: DatasetSpec) -> Files:
    """The files behind each path key that is set."""
    if spec.path is None:
        raise UserError("dataset.path is not set. Name a file, folder or glob: dataset.path=clicks.csv")
    if spec.source and not matches(spec.path):
        raise UserError(
            f"No {spec.name} data at {spec.path}.\nGet {spec.source}\n"
            "Then put it there, or point at it with dataset.path=FILE."
        )
    files = {key: find_files(path, f"dataset.{key}") for key in PATH_KEYS if (path := getattr(spec, key))}
    files |= {join_key(n): find_files(join.path, "dataset.joins") for n, join in enumerate(spec.joins)}
    # A folder or glob at `path` may also match the held-out files, which must not be trained on.
    valid, test = ({path.resolve() for path in files.get(key, [])} for key in ("valid_path", "test_path"))
    training = [path for path in files["path"] if path.resolve() not in valid | test]
    if valid & test or not training:
        log.warning("One file was given for two splits, so the validation and test scores will flatter.")
    return files | {"path": training or files["path"]}


def join_key(number: int) -> str:
    return f"joins.{number}"


def find_files(pattern: str, key: str) -> list[Path]:
    """The file, or the files in the folder or of the glob that hold rows. `part.2` comes before `part.10`."""
    files = matches(pattern)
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
    return sorted(list(itertools.filterfalse(_is_empty, files)) or files, key=_natural)


def matches(pattern: str) -> list[Path]:
    """Return the named file, or those in the folder or of the glob that no writer keeps for itself."""
    path = Path(pattern).expanduser()
    if path.is_dir():
        return _files_below(path)
    if path.exists():
        return [path] if path.is_file() else []
    fixed_parts = len(list(itertools.takewhile(lambda part: not glob.has_magic(part), path.parts)))
    files = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    return [file for file in files if file.is_file() and not sidecars.is_writers(file.parts[fixed_parts:])]


def _files_below(folder: Path) -> list[Path]:
    import pyarrow.dataset

    root = folder.resolve()
    listed = pyarrow.dataset.dataset(root, pa.schema([]), "parquet", ignore_prefixes=["."]).files
    files = (Path(name).relative_to(root) for name in listed)
    return [
        folder / file
        for file in files
        if not (sidecars.is_hidden(file.parts) or sidecars.is_writers(file.parts))
    ]


def _without_sidecars(files: list[Path]) -> list[Path]:
    """A name is only a sign, so the user is told, and files that all have such names are all kept."""
    left_out = sorted(filter(sidecars.is_sidecar, files))
    if not left_out or len(left_out) == len(files):
        return files
    more = f" and {len(left_out) - 3:,} more" if len(left_out) > 3 else ""
    _announce(", ".join(map(str, left_out[:3])) + more)
    return list(itertools.filterfalse(sidecars.is_sidecar, files))


@functools.lru_cache(maxsize=64)
def _announce(left_out: str) -> None:
    """Say it once, although a folder is listed several times."""
    log.info("Not read as rows: %s", left_out)


def partition(path: Path) -> dict[str, str | None]:
    """The cells that each row of a file gets from a Delta log, or from the `name=value` folders above it."""
    if listed := delta_file(path):
        return dict(listed.partition)
    above = (folder.name for folder in path.absolute().parents)
    folders = list(itertools.takewhile(lambda name: "=" in name[1:], above))[::-1]
    if not folders:
        return {}
    import pyarrow.dataset

    names = dict.fromkeys((folder.partition("=")[0] for folder in folders), pa.string())
    with contextlib.suppress(pa.ArrowException):
        found = pyarrow.dataset.HivePartitioning(pa.schema(names)).parse("/".join([*folders, ""]))
        cells = pyarrow.dataset.get_partition_keys(found)
        return {name: cells.get(name) for name in names}
    return {}


def _is_empty(path: Path) -> bool:
    with contextlib.suppress(*FAULTS):  # reading it will say what is wrong
        size = path.stat().st_size
        return not size or (size < _EMPTY_BYTES and not first_bytes(path, 1))
    return False


def _natural(path: Path) -> list[tuple[list[str | int], str]]:
    pieces = ((re.split(r"([0-9]+)", name), name) for name in path.parts)
    return [([int(x) if n % 2 else x for n, x in enumerate(each)], name) for each, name in pieces]
