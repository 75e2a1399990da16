"""Append-only JSON Lines files, such as a search's journal, that survive a crash in the middle of a line.

A line counts only once its newline is on disk. Each line carries the version of its format, because a later
release may resume a run and append to the same file.
"""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from autoctr_cli.core.errors import UserError
from autoctr_cli.formats.format import Format


def append_line(path: Path, stored_as: Format, content: Mapping[str, Any]) -> None:
    """Append `content` as one line in the current version of `stored_as`, and wait until it is on disk."""
    with path.open("ab") as file:
        file.write(json.dumps(stored_as.stamped(content)).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_lines(path: Path, stored_as: Format) -> Iterator[tuple[dict[str, Any], str]]:
    """Yield (content, source) for each complete line. A missing file has no lines.

    The content is upgraded to the current version of `stored_as`. The source is the file and the line number,
    for use in error messages.
    """
    for number, line in enumerate(_complete_lines(path).splitlines(), 1):
        source = f"{path}, line {number}"
        try:
            yield stored_as.upgraded(json.loads(line), path, source), source
        except (ValueError, RecursionError):
            raise UserError(f"{source} is damaged. Remove the line to go on without that trial.") from None


def trim_torn_line(path: Path) -> None:
    """Remove an incomplete last line, as a crash or a full disk leaves, so that the file can be appended to.

    The caller must hold the run's lock, or this could cut a line that another process is still writing.
    """
    if path.exists():
        os.truncate(path, len(_complete_lines(path)))


def _complete_lines(path: Path) -> bytes:
    """Return the file's bytes up to and including its last newline."""
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1]
