"""What the `dataset` config group says about a click log."""

import codecs
import glob
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.core.errors import UserError

log = logging.getLogger(__name__)

PATH_KEYS = ("path", "valid_path", "test_path", "profile_path")
ROLE_KEYS = ("numeric", "categorical", "multi_valued", "timestamps")
MAX_ITEMS = 1000

Rate = Annotated[float, Field(gt=0, le=1)]


@dataclass(frozen=True)
class Dialect(Checked):
    """How to read a log's files. A model keeps it, to read new rows the same way."""

    label: str
    columns: tuple[str, ...] = ()  # the column order of files that have no header
    separator: str | None = None
    encoding: str = "utf-8"
    day_first: bool | None = None  # in dates such as 01/02/2024
    list_separator: str = "|"
    common_spellings: bool = False  # whether the category NA is a missing one, and TRUE is true

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise UserError(f"dataset.encoding: {self.encoding!r} is not a known encoding.") from None
        if self.separator is not None and len(self.separator.encode()) != 1:
            raise UserError(f"dataset.separator must be one character, not {self.separator!r}.")


@dataclass(frozen=True)
class DatasetSpec(Checked):
    name: str = "file"
    path: str | None = None
    valid_path: str | None = None
    test_path: str | None = None
    profile_path: str | None = None
    source: str | None = None  # where to get the file at `path`
    generate: Annotated[int, Field(ge=200)] | None = None  # rows of demo data, in place of files
    label: str = "label"
    label_is_count: bool = False
    numeric: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    multi_valued: tuple[str, ...] = ()
    timestamps: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    infer_roles: bool = True  # whether columns in none of those lists are used
    rules: Annotated[int, Field(ge=1, le=2)] = 1  # of inference, and of the spellings of categories
    time: str | None = None
    weight: str | None = None
    negative_rate: Rate = 1.0  # the share of the non-clicks that the log kept
    columns: tuple[str, ...] = ()
    separator: str | None = None
    encoding: str = "utf-8"
    day_first: bool | None = None
    list_separator: Annotated[str, Field(min_length=1)] = "|"
    max_items: Annotated[int, Field(ge=1, le=MAX_ITEMS)] = 32
    transform: Literal["quantile", "log_square"] = "quantile"
    rare_below: Annotated[int, Field(ge=2)] = 2  # the threshold of `trainer=paper`
    max_values: Count = 2_000_000
    split_seed: int = 0
    groups: dict[str, tuple[str, ...]] | None = None  # the columns under each label

    def __post_init__(self) -> None:
        for label in self.groups or ():
            if label in ("dense", "sparse") or not re.fullmatch(r"[^\W\d]\w*", label):
                raise UserError(
                    f"dataset.groups: {label!r} cannot be a label. Use letters, digits and _, "
                    "start with a letter, and avoid dense and sparse."
                )

    @property
    def dialect(self) -> Dialect:
        spelling = self.separator, self.encoding, self.day_first, self.list_separator, self.rules > 1
        return Dialect(self.label, self.columns, *spelling)

    def anchored(self) -> "DatasetSpec":
        """The same spec with absolute paths, so that a run can be continued from any folder."""
        paths: dict[str, Any] = {
            key: str(Path(path).expanduser().absolute()) for key in PATH_KEYS if (path := getattr(self, key))
        }
        return replace(self, **paths)

    def files(self) -> dict[str, list[Path]]:
        """The files behind each path key that is set."""
        if self.path is None:
            raise UserError("dataset.path is not set. Name a file, folder or glob: dataset.path=clicks.csv")
        if self.source and not _matches(self.path):
            raise UserError(
                f"No {self.name} data at {self.path}.\nGet {self.source}\n"
                "Then put it there, or point at it with dataset.path=FILE."
            )
        files = {key: find_files(path, f"dataset.{key}") for key in PATH_KEYS if (path := getattr(self, key))}
        return _kept_apart(files)


def _kept_apart(files: dict[str, list[Path]]) -> dict[str, list[Path]]:
    """A folder or glob at `path` may also match the held-out files, which must not be trained on."""
    valid, test = ({path.resolve() for path in files.get(key, [])} for key in ("valid_path", "test_path"))
    training = [path for path in files["path"] if path.resolve() not in valid | test]
    if valid & test or not training:
        log.warning("One file was given for two splits, so the validation and test scores will flatter.")
    return files | {"path": training or files["path"]}


def find_files(pattern: str, key: str) -> list[Path]:
    """The file, the files in the folder, or the files that match the glob, in name order."""
    if found := _matches(pattern):
        return found
    raise UserError(f"{key}: no file at {pattern}.")


def _matches(pattern: str) -> list[Path]:
    path = Path(pattern).expanduser()
    if path.is_dir():
        # Spark and Hadoop leave markers such as _SUCCESS and .crc files beside the parts.
        found = [p for p in path.rglob("*") if not any(s[0] in "._" for s in p.relative_to(path).parts)]
    else:
        found = [path] if path.exists() else [Path(p) for p in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    return sorted(p for p in found if p.is_file())
