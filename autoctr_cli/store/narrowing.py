"""Copy a store without some features of its memory, which takes no pass over the log."""

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from autoctr_cli.data.schema.splits import SPLITS
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.features.memory.storage import BEFORE_TEST_FILE, MEMORY_FILE, load_memory, save_memory
from autoctr_cli.store.arrays import TIMES, Store, users_array, write_store


def narrow_store(wide: Store, design: MemoryDesign | None, fingerprint: str, draft: Path) -> None:
    """Write into the empty folder `draft` the `wide` store with only the memory's features of a `design`.

    The design comes from `MemoryDesign.with_only`. None leaves the store without a memory.
    """
    encoder = replace(wide.encoder, derived=replace(wide.encoder.derived, memory=design))
    encoder = replace(encoder, joins=encoder.joins.only(encoder.joined_columns))
    facts = replace(wide.summary, fingerprint=fingerprint)
    write_store(draft, encoder, _narrowed_rows(wide, encoder), facts, str(wide.folder))
    for array in (TIMES, users_array(wide.user)):
        for path in wide.folder.glob(f"*.{array}"):
            shutil.copyfile(path, draft / path.name)
    wide_design = wide.encoder.derived.memory
    for name in (MEMORY_FILE, BEFORE_TEST_FILE):
        if design and wide_design and (wide.folder / name).exists():
            save_memory(draft / name, load_memory(wide.folder / name, wide_design).narrowed(design))


def _narrowed_rows(wide: Store, encoder: Encoder) -> Iterator[dict[str, Rows]]:
    """Yield the rows in pieces, with only the columns that the `encoder` has."""
    numbers = wide.encoder.layout.number_positions(encoder.layout.numbers)
    slots = wide.encoder.layout.slot_positions(encoder.layout.slots)
    for split in SPLITS:
        for positions in wide.rows(split).pieces():
            rows = wide.rows(split)  # mapped anew each time, so that the pages read do not stay in memory
            encoded = rows.take(positions)
            encoded = encoded._replace(dense=encoded.dense.take(numbers, 1), ids=encoded.ids.take(slots, 1))
            yield {split: rows.stored_with(encoded, positions)}
