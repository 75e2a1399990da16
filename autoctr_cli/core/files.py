"""Writes that land whole or not at all, and JSON documents that carry a format version."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError

T = TypeVar("T")
FORMULA_STARTS = tuple("=+-@\t\r")  # a spreadsheet would run text that begins with one of these


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a folder that becomes `path` only once the block has succeeded. It replaces no file."""
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise UserError(f"{path} already holds files. Name a new folder.")
    draft = path.absolute().with_name(f".{uuid.uuid4().hex}.partial")
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def adding_files(folder: Path, last: str = "") -> Iterator[Path]:
    """Yield a folder whose files move into `folder` once the block has succeeded, `last` after the others."""
    draft, moved = folder / f".{uuid.uuid4().hex}.partial", list[Path]()
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in sorted(draft.iterdir(), key=lambda path: path.name == last):
            if not (target := folder / path.name).exists():
                moved.append(target)
            path.replace(target)
    except BaseException:
        for path in reversed(moved):
            path.unlink(missing_ok=True)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_file(path: Path, content: str | bytes) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_document(path: Path, version: int, content: Mapping[str, Any]) -> None:
    write_file(path, json.dumps({"format": version, **content}, indent=2, ensure_ascii=False) + "\n")


def read_document(path: Path, version: int) -> dict[str, Any]:
    """The content of a document of format `version` or older."""
    try:
        return without_version(json.loads(path.read_bytes()), version, str(path))
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} does not exist.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from None
    except RecursionError:
        raise UserError(f"{path} is damaged: it is nested too deeply.") from None


def load_document(cls: type[T], path: Path, version: int) -> T:
    return parse(cls, read_document(path, version), str(path))


def without_version(content: Any, version: int, source: str) -> dict[str, Any]:
    """Check and remove the `format` key. Files that users write may leave it out."""
    if not isinstance(content, dict):
        raise UserError(f"{source} does not hold a JSON object.")
    found = content.pop("format", 1)
    if not isinstance(found, int) or found > version:
        raise UserError(
            f"{source} has format {found!r}; this release reads up to {version}. Upgrade autoctr."
        )
    return content
