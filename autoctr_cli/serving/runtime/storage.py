"""The files of a bundle: an index with checksums, the encoder's, the memory, its ledger and the graph."""

import hashlib
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from autoctr_cli import formats
from autoctr_cli.core.checked import Checked, plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import file_digest, new_folder, write_file
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.encoding.encoder_storage import load_encoder, save_encoder
from autoctr_cli.features.identity.ledger import Ledger
from autoctr_cli.features.identity.storage import LEDGER_FILE, ledger_in, save_ledger
from autoctr_cli.features.memory.memory import Memory
from autoctr_cli.features.memory.storage import MEMORY_FILE, load_memory, save_memory

BUNDLE_INDEX, _GRAPH = "bundle.json", "graph.onnx"


@dataclass(frozen=True)
class _Index(Checked):
    """The content of bundle.json."""

    model: Annotated[str, Field(pattern=r"^\w*$")]
    files: dict[str, str]  # the sha256 of each


class Contents(NamedTuple):
    """What a bundle holds."""

    model: str  # its id, which every export of one model shares
    encoder: Encoder
    memory: Memory | None
    ledger: Ledger  # it is stored only beside a memory, since nothing else can observe
    graph: bytes  # ONNX, from the parts of `Encoded` that have columns to probabilities


def model_id(index: Path) -> str:
    """From a model's index, which has the checksums of all its files but the memory."""
    parts = [file_digest(path) for path in (index, index.with_name(MEMORY_FILE)) if path.is_file()]
    return hashlib.sha256("".join(parts).encode()).hexdigest()[:16]


def write_bundle(folder: Path, contents: Contents) -> None:
    """Whole or not at all, to a new or empty folder."""
    with new_folder(folder, last=BUNDLE_INDEX) as draft:
        save_encoder(contents.encoder, draft)
        if contents.memory:
            save_memory(draft / MEMORY_FILE, contents.memory)
            save_ledger(draft / LEDGER_FILE, contents.ledger)
        write_file(draft / _GRAPH, contents.graph)
        files = {path.name: file_digest(path) for path in sorted(draft.iterdir())}
        formats.BUNDLE.write(draft / BUNDLE_INDEX, plain(_Index(contents.model, files)))


def read_bundle(folder: Path) -> Contents:
    if not (folder / BUNDLE_INDEX).is_file():
        model = shlex.quote(str(folder)) if (folder / "encoder.json").is_file() else "DIR"
        cure = f"Make one with: autoctr export model={model} format=bundle output=DIR"
        raise UserError(f"{folder} is not a bundle: it has no {BUNDLE_INDEX}. {cure}")
    folder = folder.resolve()  # a link may be pointed elsewhere meanwhile
    index = formats.BUNDLE.load(_Index, folder / BUNDLE_INDEX)
    for name in dict.fromkeys([_GRAPH, "encoder.json", *index.files]):
        if not (folder / name).is_file() or file_digest(folder / name) != index.files.get(name):
            raise UserError(f"{folder / name} is missing, damaged or was edited. Copy the bundle again.")
    encoder = load_encoder(folder)
    memory = load_memory(folder / MEMORY_FILE, design) if (design := encoder.derived.memory) else None
    ledger = ledger_in(folder, encoder, memory)
    return Contents(index.model, encoder, memory, ledger, (folder / _GRAPH).read_bytes())
