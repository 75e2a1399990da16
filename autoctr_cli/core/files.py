"""Write files and folders atomically, and check beforehand that a place can be written to.

Everything is first written as a *draft* with a hidden name that ends in `.partial`, and is renamed once it is
complete. So a reader never sees half a file, and a crash leaves nothing worse than a draft.
"""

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

# A spreadsheet treats a CSV cell that begins with one of these as a formula, so writers escape such text.
FORMULA_STARTS = tuple("=+-@\t\r")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write to, which replaces `path` only if the block succeeds.

    Missing parent folders are created, and the content is flushed to disk before it takes the name.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(_draft_name())
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_writable(folder: Path, key: str) -> None:
    """Raise a `UserError` if `folder` cannot be created or written to. The message names the config `key`.

    The check really creates folders, since permissions alone do not tell, but it leaves nothing behind.
    """
    target = folder.absolute()
    try:
        nearest_existing = next((path for path in (target, *target.parents) if os.path.lexists(path)), target)
        if nearest_existing.is_symlink() and not nearest_existing.exists():
            raise UserError(
                f"{key}: {nearest_existing} is a link to {nearest_existing.readlink()}, "
                "which does not exist. Make that folder, or name another."
            )
        # The missing folders are made inside a temporary one, which also shows that their names are valid.
        with tempfile.TemporaryDirectory(suffix=".partial", prefix=".", dir=nearest_existing) as scratch:
            missing_names = [name for name in target.relative_to(nearest_existing).parts if name != ".."]
            Path(scratch, *missing_names).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"{key}: {folder} cannot be written: {error.strerror}. Name another folder."
        ) from None


def check_empty(path: Path) -> None:
    """Raise a `UserError` unless `path` is absent, or is a folder that holds nothing but drafts."""
    if path.exists() and not (path.is_dir() and all(file.match(".*.partial") for file in path.iterdir())):
        raise UserError(f"{path} already holds files. Name a new folder.")


@contextmanager
def new_folder(path: Path, last: str = "") -> Iterator[Path]:
    """Yield a draft folder, whose files appear at `path` only if the block succeeds.

    `path` must be absent or empty, so no file is ever replaced. If it is absent, the draft is renamed to it.
    An existing folder cannot be replaced that way: it may be a link, a mount point or the working directory,
    and Windows replaces no folder at all. So the files move into it one by one, the one named `last` at the
    end, as in `adding_files`.
    """
    check_empty(path)
    if path.exists():
        with adding_files(path, last) as draft:
            yield draft
            check_empty(path)  # another process may have filled it meanwhile
        return
    path = path.resolve()
    draft = path.with_name(_draft_name())
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def adding_files(folder: Path, last: str = "") -> Iterator[Path]:
    """Yield a draft folder, whose files move into `folder` only if the block succeeds.

    The file named `last` moves after all others, so its presence tells a reader that the rest are there.
    Files of the same name are replaced. If a move fails, the files that were added are removed again, but
    those that were replaced are not restored.
    """
    draft = folder / _draft_name()
    added: list[Path] = []
    draft.mkdir(parents=True)
    try:
        yield draft
        for path in sorted(draft.iterdir(), key=lambda path: path.name == last):
            target = folder / path.name
            if not target.exists():
                added.append(target)
            path.replace(target)
    except BaseException:
        for path in reversed(added):
            path.unlink(missing_ok=True)
        raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write_file(path: Path, content: str | bytes) -> None:
    """Create or replace a file atomically. Text is written as UTF-8."""
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def file_version(path: Path) -> tuple[int, ...]:
    """Return a value that changes whenever the file is written to or replaced, without reading the file."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _draft_name() -> str:
    return f".{uuid.uuid4().hex}.partial"
