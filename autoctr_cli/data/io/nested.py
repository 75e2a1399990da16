"""Flatten Arrow's structs and maps into columns of their own, named like nested JSON keys: `device.os`.

A record is a struct or a map. A leaf is one of the flat columns that a record stands for.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.data.io import values

MAX_MAP_KEYS = 200  # a map with more is keyed by data, such as item ids, and not by the names of properties


def is_record(kind: pa.DataType) -> bool:
    """Return whether a type is a struct or a map."""
    return pa.types.is_struct(kind) or pa.types.is_map(kind)


def holds_map(kind: pa.DataType) -> bool:
    """Return whether a type is or contains a map, so that only the cells can show the names of its leaves."""
    return pa.types.is_map(kind) or (
        pa.types.is_struct(kind) and any(holds_map(field.type) for field in kind)
    )


def leaf_names(name: str, cells: pa.Array) -> list[str]:
    """Return the leaves of the column `name`. A plain column, or a map with too many keys, is a leaf."""
    if not is_record(cells.type):
        return [name]
    keys = _keys(cells)
    if pa.types.is_map(cells.type) and len(keys) > MAX_MAP_KEYS:
        return [name]
    return [leaf for key in keys for leaf in leaf_names(f"{name}.{key}", _child(cells, key))]


def leaf(name: str, cells: pa.Array, wanted: str) -> pa.Array:
    """Return the column `wanted` from within the column `name`. It is empty if no cell has its key."""
    if wanted == name:
        return cells
    keys = _keys(cells) if is_record(cells.type) else []
    for key in sorted(keys, key=len, reverse=True):  # a key may itself have a dot
        if is_within(wanted, f"{name}.{key}"):
            return leaf(f"{name}.{key}", _child(cells, key), wanted)
    return pa.nulls(len(cells), pa.string())


def is_within(name: str, parent: str) -> bool:
    """Return whether `name` is the column `parent` or one of its leaves."""
    return name == parent or name.startswith(f"{parent}.")


def _keys(cells: pa.Array) -> list[str]:
    """Return the field names of a struct, or the distinct keys of a map as text."""
    if pa.types.is_struct(cells.type):
        return [field.name for field in cells.type]
    return values.as_text(cells.keys).unique().to_pylist()


def _child(cells: pa.Array, key: str) -> pa.Array:
    """Return each record's value under `key`, with null where it has none."""
    if pa.types.is_struct(cells.type):
        return pc.struct_field(cells, [cells.type.get_all_field_indices(key)[0]])
    # A map's keys and items are those of the whole array, of which `cells` may be a slice.
    entries = np.flatnonzero(pc.equal(values.as_text(cells.keys), key).to_numpy(zero_copy_only=False))
    rows = np.searchsorted(cells.offsets.to_numpy(), entries, "right") - 1
    is_inside = (rows >= 0) & (rows < len(cells))
    positions = np.full(len(cells), -1)
    positions[rows[is_inside]] = entries[is_inside]
    is_missing = (positions < 0) | cells.is_null().to_numpy(zero_copy_only=False)
    return values.with_plain_layout(cells.items).take(pa.array(positions, mask=is_missing))
