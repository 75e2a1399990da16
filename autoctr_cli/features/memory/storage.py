"""A memory's file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from autoctr_cli import formats
from autoctr_cli.features.base import dump_feature
from autoctr_cli.features.memory.arrays_file import Arrays, load_arrays, save_arrays
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.events import Events
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.recent import Recent
from autoctr_cli.features.memory.table import Table
from autoctr_cli.formats.label_axis import with_label_axis

MEMORY_FILE = "memory.safetensors"
BEFORE_TEST_FILE = "memory-before-test.safetensors"  # a live memory as it was when the test rows began
# The prefixes of the arrays of two parts that a memory may lack.
_RECENT = "recent/"
_TRAINING_ONLY = "training_only/"


def save_memory(path: Path, memory: Memory) -> None:
    """Write a memory's content. Its design is stored with the encoder."""
    save_arrays(path, formats.MEMORY, _as_arrays(memory), _terms(memory.design))


def load_memory(path: Path, design: MemoryDesign) -> Memory:
    """Read a memory, and refuse one that is damaged or was made by other features than the design's."""
    return _from_arrays(load_arrays(path, formats.MEMORY, _terms(design)), design)


def _terms(design: MemoryDesign) -> object:
    """Return the features that made a memory's states, to which its checksum ties them."""
    return [dump_feature(feature) for feature in design.all_features]


def _as_arrays(memory: Memory) -> Arrays:
    arrays = _rows_and_tables(memory.pending, memory.tables)
    arrays["clock"] = np.array([memory.settled, memory.newest])
    if len(memory.recent.rows.times):
        arrays |= {_RECENT + name: array for name, array in _rows_and_tables(*memory.recent).items()}
    if memory.training_only:
        arrays |= {_TRAINING_ONLY + name: array for name, array in _as_arrays(memory.training_only).items()}
    return arrays


def _rows_and_tables(rows: Events, tables: Sequence[Table]) -> Arrays:
    arrays = {name: array for name, array in rows._asdict().items() if array is not None}
    for number, table in enumerate(tables):
        arrays |= {f"{part}.{number}": array for part, array in table._asdict().items()}
    return arrays


def _from_arrays(arrays: Arrays, design: MemoryDesign, prefix: str = "") -> Memory:
    def rows(prefix: str) -> Events:
        events = Events._make(arrays.get(prefix + name) for name in Events._fields)
        return events._replace(labels=with_label_axis(events.labels))

    def tables(prefix: str) -> tuple[Table, ...]:
        numbers = range(len(design.all_features))
        return tuple(Table(*(arrays[f"{prefix}{part}.{n}"] for part in Table._fields)) for n in numbers)

    settled, newest = arrays[prefix + "clock"].tolist()
    memory = replace(
        Memory.empty(design), tables=tables(prefix), pending=rows(prefix), settled=settled, newest=newest
    )
    if prefix + _RECENT + "times" in arrays:
        memory = replace(memory, recent=Recent(rows(prefix + _RECENT), tables(prefix + _RECENT)))
    if prefix + _TRAINING_ONLY + "clock" in arrays:
        memory = replace(memory, training_only=_from_arrays(arrays, design, prefix + _TRAINING_ONLY))
    return memory
