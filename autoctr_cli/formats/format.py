"""A versioned file format, which reads every released version and writes only the current one."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_file

T = TypeVar("T")
Content = dict[str, Any]
# A migration takes one version's content and the path of its file, and returns the next version's content.
Migration = Callable[[Content, Path], Content]


@dataclass(frozen=True)
class Format:
    """The current version of one kind of stored file, and the steps that lead up to it.

    A file records its version under the key `format`. Reading removes that key and migrates the content, so
    that no other package has to know an old version.

    Attributes:
        version: The version that is written, which is also the newest that can be read.
        migrations: `migrations[n]` turns version n into version n + 1. A version needs no step if the next
            one only added optional keys.
        former_owners: This is only for files of arrays, whose checksum also covers their *owner*: a
            description of what the arrays belong to. Where that description has changed its form,
            `former_owners[n]` turns it back into the form that versions up to n had.

    >>> def rename_loss(content, path):
    ...     return {"logloss": content["loss"]}
    >>> scores = Format(version=2, migrations={1: rename_loss})
    >>> scores.upgraded({"format": 1, "loss": 0.5}, Path("scores.json"))
    {'logloss': 0.5}
    >>> scores.stamped({"logloss": 0.5})
    {'format': 2, 'logloss': 0.5}
    """

    version: int
    migrations: Mapping[int, Migration] = field(default_factory=dict)
    former_owners: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)

    def write(self, path: Path, content: Mapping[str, Any]) -> None:
        """Write a JSON document in the current version, whole or not at all."""
        write_file(path, json.dumps(self.stamped(content), indent=2, ensure_ascii=False) + "\n")

    def read(self, path: Path) -> Content:
        """Return the content of a JSON document, migrated to the current version.

        A file that is missing, damaged or from a later release raises a `UserError`.
        """
        try:
            content = json.loads(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            raise UserError(f"{path} does not exist.") from None
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON: {error}.") from None
        except RecursionError:
            raise UserError(f"{path} is damaged: it is nested too deeply.") from None
        return self.upgraded(content, path)

    def load(self, cls: type[T], path: Path) -> T:
        """Read a JSON document into the dataclass `cls`, checking every value against its annotation."""
        return parse(cls, self.read(path), str(path))

    def stamped(self, content: Mapping[str, Any]) -> Content:
        """Return the content with the current version under the key `format`."""
        return {"format": self.version, **content}

    def upgraded(self, content: Any, path: Path, place: str | None = None) -> Content:
        """Return parsed JSON in the current version, without its `format` key.

        Args:
            content: The JSON object, which is modified. If it lacks the key, as a file that a user wrote may,
                it is taken for version 1.
            path: The file that it came from, which is passed on to the migrations.
            place: What errors call the content, such as one line of the file. By default it is the path.
        """
        place = place or str(path)
        if not isinstance(content, dict):
            raise UserError(f"{place} does not hold a JSON object.")
        stored_version = content.pop("format", 1)
        self.check(stored_version, place)
        try:
            for version in sorted(self.migrations):
                if version >= stored_version:
                    content = self.migrations[version](content, path)
        except (LookupError, TypeError, AttributeError) as error:
            problem = f"its content does not match format {stored_version} ({error})"
            raise UserError(f"{place} is damaged: {problem}.") from None
        return content

    def owner_as_stored(self, owner: Any, stamped: Mapping[str, Any]) -> Any:
        """Return the owner of a file of arrays in the form over which that file's checksum was computed.

        `owner` is in today's form. `stamped` is the file's own description, with its version under `format`.
        """
        for version in sorted(self.former_owners, reverse=True):
            if stamped.get("format", 1) <= version:
                owner = self.former_owners[version](owner)
        return owner

    def check(self, stored: Any, place: str) -> None:
        """Refuse a `stored` version that only a later release can read. The error names `place`."""
        if not isinstance(stored, int) or stored > self.version:
            raise UserError(
                f"{place} has format {stored!r}; this release reads up to {self.version}. Upgrade autoctr."
            )
