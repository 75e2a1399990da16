"""Write and read the files of a bundle.

A bundle is a folder with the encoder's files, the ONNX graph, and an index of their checksums. If the model
has a memory, the folder also holds that and its ledger, which records the rows that the memory has counted.
"""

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

BUNDLE_INDEX = "bundle.json"

_GRAPH = "graph.onnx"
_ENCODER = "encoder.json"  # A model's folder has this file too.
_MODEL_ID_DIGITS = 16  # hexadecimal: short enough to read in a log, and too long to collide by chance


@dataclass(frozen=True)
class _Index(Checked):
    """The content of bundle.json."""

    model: Annotated[str, Field(pattern=r"^\w*$")]
    files: dict[str, str]  # the SHA-256 of each of the other files, by its name


class BundleContents(NamedTuple):
    """Everything that a bundle holds, loaded into memory.

    Example::

        contents = read_bundle(Path("bundle"))
        write_bundle(Path("copy"), contents)
    """

    model: str  # the model's id, which every export of one model shares
    encoder: Encoder
    memory: Memory | None
    ledger: Ledger  # stored only beside a memory, since a model without one cannot observe rows
    graph: bytes  # an ONNX model that maps the non-empty arrays of `Encoded` to scores: see `BundleGraph`


def model_id(index: Path) -> str:
    """Return an id that changes whenever the model does, given the path of the model's index file.

    The index has the checksums of all the model's files except the memory, so the id hashes those two.
    """
    digests = [file_digest(path) for path in (index, index.with_name(MEMORY_FILE)) if path.is_file()]
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:_MODEL_ID_DIGITS]


def write_bundle(folder: Path, contents: BundleContents) -> None:
    """Write a bundle to a new or empty folder. It appears whole or not at all."""
    with new_folder(folder, last=BUNDLE_INDEX) as draft:
        save_encoder(contents.encoder, draft)
        if contents.memory:
            save_memory(draft / MEMORY_FILE, contents.memory)
            save_ledger(draft / LEDGER_FILE, contents.ledger)
        write_file(draft / _GRAPH, contents.graph)
        files = {path.name: file_digest(path) for path in sorted(draft.iterdir())}
        formats.BUNDLE.write(draft / BUNDLE_INDEX, plain(_Index(contents.model, files)))


def read_bundle(folder: Path) -> BundleContents:
    """Load a bundle after checking each file's checksum. A missing or damaged file raises `UserError`."""
    if not (folder / BUNDLE_INDEX).is_file():
        model = shlex.quote(str(folder)) if (folder / _ENCODER).is_file() else "DIR"
        cure = f"Make one with: autoctr export model={model} format=bundle output=DIR"
        raise UserError(f"{folder} is not a bundle: it has no {BUNDLE_INDEX}. {cure}")
    folder = folder.resolve()  # A symbolic link could be pointed at another bundle between two reads.
    index = formats.BUNDLE.load(_Index, folder / BUNDLE_INDEX)
    for name in dict.fromkeys([_GRAPH, _ENCODER, *index.files]):
        if not (folder / name).is_file() or file_digest(folder / name) != index.files.get(name):
            raise UserError(f"{folder / name} is missing, damaged or was edited. Copy the bundle again.")
    encoder = load_encoder(folder)
    design = encoder.derived.kept_memory
    memory = load_memory(folder / MEMORY_FILE, design) if design else None
    ledger = ledger_in(folder, encoder, memory)
    return BundleContents(index.model, encoder, memory, ledger, (folder / _GRAPH).read_bytes())
