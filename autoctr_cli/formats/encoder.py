"""The migrations of `encoder.json`."""

import itertools
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.formats.format import Content
from autoctr_cli.formats.memory_features import list_features
from autoctr_cli.formats.tables import read_table

_LITERAL = r"\x00$|^-?\d\.\d+[eE]\+?\d+$|^\{|\}$"  # NUL padding, an exponent, or the brace of an array


def list_fields(content: Content, path: Path) -> Content:
    """Version 1 had one categorical field for each column, as a mapping to the size of its vocabulary."""
    sizes = content.pop("categorical")
    return content | {"fields": [{"name": name, "values": size} for name, size in sizes.items()]}


def keep_former_readings(content: Content, path: Path) -> Content:
    """Spell out how versions up to 4 read their rows, so that their models score as before."""
    _drop_rules(content)
    _keep_times_as_written(content)
    _state_when_stale(content)
    _keep_join_keys_as_text(content)
    _join_profiles(content)
    _keep_literal_keys(content, path.with_name("vocabulary.parquet"))
    for column in content["numeric"]:
        column["cuts"] = list(itertools.accumulate(map(_cut_at, column["edges"]), max))
    return content


def list_labels_and_features(content: Content, path: Path) -> Content:
    """Version 6 lists the labels and the memory's features, however many there are."""
    return list_features(_list_labels(content), path)


def _list_labels(content: Content) -> Content:
    """Versions up to 5 listed the labels only of a multi-label model. A single label took three keys."""
    single_label = {
        "name": content["dialect"]["label"],
        "positive": content.pop("positive", None),
        "is_count": content.pop("label_is_count", False),
    }
    return content | {"labels": content.get("labels") or [single_label]}


def _drop_rules(content: Content) -> None:
    """Versions up to 4 had flags for the `dataset.rules` under which the log was read.

    Under rules 1, `NA` and `TRUE` were categories like any other, and have rows in the model's tables.
    """
    dialect = content["dialect"]
    dialect.pop("typed", None)
    if not dialect.pop("common_spellings", False):
        dialect["verbatim"] = sorted(_key_columns(content))


def _state_when_stale(content: Content) -> None:
    """Versions up to 4 did not record a log's pauses, and went by a live memory's lag and half-life."""
    memory = (content.get("derived") or {}).get("memory") or {}
    if memory.get("lag"):
        memory["stale_after"] = max(10 * memory["lag"], round(memory["half_lives"][-1]))


def _cut_at(edge: float) -> float:
    """Versions up to 4 ended a bin at its edge, and read a float32's 9.99 as 9.989999771.

    That float32 is now read as 9.99, which has to stay in its bin.
    """
    narrow = np.float32(edge)
    if float(narrow) != edge or narrow.is_integer():
        return edge
    return max(edge, float(str(narrow)))


def _keep_literal_keys(content: Content, vocabularies: Path) -> None:
    """Versions up to 4 took NUL padding, 2.0000012E7 and the braces of {a,b} for part of a key.

    A column keeps that reading unless its vocabulary shows that training met no such key.
    """
    try:
        values = read_table(vocabularies)["value"].combine_chunks()
    except UserError:
        return  # whoever loads the vocabularies reports the damage
    plain = set()
    start = 0
    for field in content["fields"]:
        if not pc.match_substring_regex(values.slice(start, field["values"]), _LITERAL).true_count:
            plain.add(field["name"])
        start += field["values"]
    content["dialect"]["literal"] = sorted(_key_columns(content) - plain)


def _keep_times_as_written(content: Content) -> None:
    """Versions up to 4 ignored the name of a time's zone, and counted a typed duration in its own unit."""
    numeric = {column["name"] for column in content["numeric"]}
    content["dialect"]["zone_names"] = {"*": "UTC"}
    content["dialect"]["unit_counts"] = sorted(numeric | _key_columns(content))
    content["dialect"]["time_forms"] = dict.fromkeys(content["dialect"].pop("offsets", None) or (), "offset")


def _keep_join_keys_as_text(content: Content) -> None:
    """Versions up to 4 matched the keys of a join by their spelling, and stored the hashes of that."""
    for link in content.get("joins", ()):
        link["readings"] = [{"kind": "text"} for _ in link["keys"]]


def _join_profiles(content: Content) -> None:
    """Versions up to 4 had a join of their own for KDD's user profiles. `tables.py` migrates its file."""
    if content.pop("profiles", False):
        link = {"name": "profiles", "keys": ["UserID"], "readings": [{"kind": "number"}]}
        content["joins"] = [*content.get("joins", ()), link]


def _key_columns(content: Content) -> set[str]:
    """Return the columns whose cells are looked up as text."""
    derived = content.get("derived") or {}
    memory = derived.get("memory") or {}
    names = {field["name"] for field in content["fields"] + derived.get("sequences", [])}
    names.update(name for link in content.get("joins", ()) for name in link["keys"])
    names.update(name for key in memory.get("keys", ()) for name in key)
    if content.get("positive"):
        names.add(content["dialect"]["label"])
    return names
