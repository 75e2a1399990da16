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

    `migrations[n]` turns version n into version n + 1. A version needs no step if the next one only added
    optional keys.
    """

    version: int
    migrations: Mapping[int, Migration] = field(default_factory=dict)
    # For a file of arrays, whose checksum covers its owner: the owner in the form of versions up to the key.
    former_owners: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)

    def write(self, path: Path, content: Mapping[str, Any]) -> None:
        """Write a JSON document in the current version, whole or not at all."""
        write_file(path, json.dumps(self.stamped(content), indent=2, ensure_ascii=False) + "\n")

    def read(self, path: Path) -> Content:
        """Return the content of a JSON document as the current version has it."""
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
        """Read a JSON document into a dataclass."""
        return parse(cls, self.read(path), str(path))

    def stamped(self, content: Mapping[str, Any]) -> Content:
        """Return the content with the current version under the key `format`."""
        return {"format": self.version, **content}

    def upgraded(self, content: Any, path: Path, place: str | None = None) -> Content:
        """Remove the `format` key and apply the migrations from that version on.

        A file that a user wrote may lack the key, and is then version 1. Errors name `place`, or the path.
        """
        place = place or str(path)
        if not isinstance(content, dict):
            raise UserError(f"{place} does not hold a JSON object.")
        stored = content.pop("format", 1)
        self.check(stored, place)
        try:
            for version in sorted(version for version in self.migrations if version >= stored):
                content = self.migrations[version](content, path)
        except (LookupError, TypeError, AttributeError) as error:
            raise UserError(f"{place} is damaged: it is not what format {stored} holds ({error}).") from None
        return content

    def owner_as_stored(self, owner: Any, stamped: Mapping[str, Any]) -> Any:
        """Return a file's owner in the form that the checksum of the file's version covers."""
        for version in sorted(self.former_owners, reverse=True):
            if stamped.get("format", 1) <= version:
                owner = self.former_owners[version](owner)
        return owner

    def check(self, stored: Any, place: str) -> None:
        """Refuse a version that only a later release can read."""
        if not isinstance(stored, int) or stored > self.version:
            raise UserError(
                f"{place} has format {stored!r}; this release reads up to {self.version}. Upgrade autoctr."
            )
