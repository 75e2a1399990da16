"""Files of JSON lines that are only appended to, and survive a crash in mid-line."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from autoctr_cli.core.errors import UserError
from autoctr_cli.formats.format import Format


def append_line(path: Path, stored_as: Format, content: Mapping[str, Any]) -> None:
    with path.open("ab") as file:
        file.write(json.dumps(stored_as.stamped(content)).encode() + b"\n")
        file.flush()
        os.fsync(file.fileno())


def read_lines(path: Path, stored_as: Format) -> Iterator[tuple[dict[str, Any], str]]:
    """Each whole line's content, and its place for messages."""
    for number, line in enumerate(_whole_lines(path).splitlines(), 1):
        source = f"{path}, line {number}"
        try:
            yield stored_as.upgraded(json.loads(line), path, source), source
        except (ValueError, RecursionError):
            raise UserError(f"{source} is damaged. Remove the line to go on without that trial.") from None


def trim_torn_line(path: Path) -> None:
    """Drop the half of a line that a crash or a full disk left. The caller holds the run's lock."""
    if path.exists():
        os.truncate(path, len(_whole_lines(path)))


def _whole_lines(path: Path) -> bytes:
    content = path.read_bytes() if path.exists() else b""
    return content[: content.rfind(b"\n") + 1]
