"""Writes that land whole or not at all."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from autoctr_cli.core.errors import UserError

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


def check_writable(folder: Path, key: str) -> None:
    """Refuse a folder that cannot be made or written to, by trying it. The trial leaves nothing behind."""
    place = folder.absolute()
    try:
        nearest = next((above for above in (place, *place.parents) if os.path.lexists(above)), place)
        if nearest.is_symlink() and not nearest.exists():
            raise UserError(
                f"{key}: {nearest} is a link to {nearest.readlink()}, which does not exist. "
                "Make that folder, or name another."
            )
        with tempfile.TemporaryDirectory(".partial", ".", nearest) as trial:
            missing = [part for part in place.relative_to(nearest).parts if part != ".."]
            Path(trial, *missing).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"{key}: {folder} cannot be written: {error.strerror}. Name another folder."
        ) from None


def check_empty(path: Path) -> None:
    """Refuse a path for `new_folder` at which there is anything but the drafts of a write."""
    if path.exists() and not (path.is_dir() and all(file.match(".*.partial") for file in path.iterdir())):
        raise UserError(f"{path} already holds files. Name a new folder.")


@contextmanager
def new_folder(path: Path, last: str = "") -> Iterator[Path]:
    """Yield a folder whose files are at `path` only once the block has succeeded. It replaces no file.

    An empty folder is filled in place, the file `last` after the others. It may be a link, a mount point or
    the working directory, and Windows replaces no folder at all.
    """
    check_empty(path)
    if path.exists():
        with adding_files(path, last) as draft:
            yield draft
            check_empty(path)  # another process may have been quicker
        return
    path = path.resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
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


def file_version(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file is written to or replaced, without reading it."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
