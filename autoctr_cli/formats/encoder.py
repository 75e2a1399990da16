"""The migrations of `encoder.json`."""

from pathlib import Path

from autoctr_cli.formats.format import Content


def list_fields(content: Content, path: Path) -> Content:
    """Version 1 had one categorical field for each column, as a mapping to the size of its vocabulary."""
    sizes = content.pop("categorical")
    return content | {"fields": [{"name": name, "values": size} for name, size in sizes.items()]}


def drop_rules(content: Content, path: Path) -> Content:
    """Versions up to 4 had flags for the `dataset.rules` under which the log was read.

    Under rules 1, `NA` and `TRUE` were categories like any other, and have rows in the model's tables.
    """
    dialect = content["dialect"]
    dialect.pop("typed", None)
    if not dialect.pop("common_spellings", False):
        dialect["verbatim"] = sorted(_key_columns(content))
    _keep_times_as_written(content)
    return content


def _keep_times_as_written(content: Content) -> None:
    """Versions up to 4 ignored the name of a time's zone, and read a typed duration as a count of its unit."""
    numeric = {column["name"] for column in content["numeric"]}
    content["dialect"]["zone_names"] = {"*": "UTC"}
    content["dialect"]["unit_counts"] = sorted(numeric | _key_columns(content))


def _key_columns(content: Content) -> set[str]:
    """Return the columns whose cells are looked up as text."""
    derived = content.get("derived") or {}
    memory = derived.get("memory") or {}
    names = {each["name"] for each in content["fields"] + derived.get("sequences", [])}
    names.update(name for link in content.get("joins", ()) for name in link["keys"])
    names.update(name for key in memory.get("keys", ()) for name in key)
    if content.get("positive"):
        names.add(content["dialect"]["label"])
    return names
