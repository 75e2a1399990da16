"""The files behind a path, a folder or a glob."""

import glob
import logging
from pathlib import Path

from autoctr_cli.config.dataset import PATH_KEYS, DatasetSpec
from autoctr_cli.core.errors import UserError

log = logging.getLogger(__name__)

Files = dict[str, list[Path]]  # by path key, or by `join_key`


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
    """The file, the files in the folder, or the files that match the glob, in name order."""
    if found := matches(pattern):
        return found
    raise UserError(f"{key}: no file at {pattern}.")


def matches(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        # Spark and Hadoop leave markers such as _SUCCESS and .crc files beside the parts.
        found = [p for p in path.rglob("*") if not any(s[0] in "._" for s in p.relative_to(path).parts)]
    else:
        found = [path] if path.exists() else [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    return sorted(p for p in found if p.is_file())
