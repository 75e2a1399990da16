"""The migration of a line of a search's journal."""

from pathlib import Path

from autoctr_cli.formats.format import Content


def name_kind(content: Content, path: Path) -> Content:
    """Versions up to 2 showed what kind of member a trial was only by its stage."""
    stage = content.get("stage")
    return content | {"kind": stage if stage in ("trees", "linear") else "network"}
