"""The files behind a path, a folder or a glob."""

import contextlib
import glob
import itertools
import logging
import re
from pathlib import Path

import pyarrow as pa

from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.lakes import live_files
from autoctr_cli.data.io.streams import FAULTS, first_bytes

log = logging.getLogger(__name__)

Files = dict[str, list[Path]]  # by path key, or by `join_key`

_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_.*)|.*\.crc")  # of Spark and Hadoop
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
    found = matches(pattern)
    if found != [Path(pattern).expanduser()]:
        found = live_files([path for path in found if not _MARKER.fullmatch(path.name)])
    if not found:
        raise UserError(f"{key}: no file at {pattern}.")
    return sorted(list(itertools.filterfalse(_is_empty, found)) or found, key=_natural)


def matches(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        import pyarrow.dataset  # it skips names that begin with _ or .

        root = path.resolve()
        listed = pyarrow.dataset.dataset(root, pa.schema([]), "parquet").files
        return [path / Path(name).relative_to(root) for name in listed]
    found = [path] if path.exists() else [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    return [p for p in found if p.is_file()]


def partition(path: Path) -> dict[str, str | None]:
    """The cells that the `name=value` folders right above a file give to each of its rows."""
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
