"""The text model of an `Encoder`: a sentence encoder, its projection, and the texts that it has embedded."""

import contextlib
import functools
import shutil
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.files import write_file
from autoctr_cli.data.schema.keys import key_hashes
from autoctr_cli.features.text_model.projection import COMPONENTS, Projection
from autoctr_cli.features.text_model.sentence_encoder import EncoderOptions, SentenceEncoder
from autoctr_cli.features.text_model.vectors import TextVectors

GRAPH_FILE = "text-encoder.onnx"
TOKENIZER_FILE = "text-tokenizer.json"
PROJECTION_FILE = "text-projection.safetensors"
COMPONENTS_FILE = "text-components.safetensors"
FILES = (GRAPH_FILE, TOKENIZER_FILE, PROJECTION_FILE, COMPONENTS_FILE)

MAX_RECENT_TEXTS = 100_000  # of those that were not stored with it, which then take about 30 MB


class TextModel:
    """Gives each text its principal components. All the text columns of a data set share one.

    A text that was stored with the model is looked up. Any other is embedded when it is first met, and gets
    the very numbers that it would have had in training. Several threads may share a model.

    Example::

        model = TextModel.in_folder(options, store.folder)
        components = model.components(pa.array(["Storm closes the harbour", ""]))  # [2, COMPONENTS]
    """

    def __init__(self, options: EncoderOptions, files: Mapping[str, bytes | Path]) -> None:
        """`files` has the content of each of the FILES, or a path in the cache that is read when needed."""
        self.options = options
        self._files = files
        self._recent: OrderedDict[int, bytes] = OrderedDict()  # components by hash, the oldest first

    @classmethod
    def in_folder(cls, options: EncoderOptions, folder: Path) -> "TextModel":
        """Return the model whose FILES are in a folder. It reads none yet, since most workers need none."""
        return cls(options, {name: folder / name for name in FILES})

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        return TextModel, (self.options, self._files)

    def loaded(self) -> "TextModel":
        """Return the model ready to embed, and in no further need of its folder."""
        model = TextModel(self.options, {name: self._content(name) for name in FILES})
        _ = model._sentence_encoder, model._projection, model._stored  # so that no request finds a fault
        return model

    def keeping(self, texts: pa.Array) -> "TextModel":
        """Return a model to deliver, which stores the components of just these texts."""
        table = TextVectors.of([(key_hashes(texts), self.components(texts))])
        files = {name: self._content(name) for name in FILES if name != COMPONENTS_FILE}
        return TextModel(self.options, files | {COMPONENTS_FILE: table.to_bytes()})

    def save(self, folder: Path) -> None:
        """Write the FILES into a folder. Those of the cache are shared, so that no store copies the graph."""
        for name, file in self._files.items():
            if isinstance(file, Path):
                link_or_copy(file, folder / name)
            else:
                write_file(folder / name, file)

    def components(self, texts: pa.Array) -> np.ndarray:
        """Return float16 [texts, COMPONENTS] for cells as `cells.keys` has them. An empty one gets zeros."""
        hashes = key_hashes(texts)
        positions = self._stored.find(hashes)
        is_stored = positions >= 0
        components = np.zeros((len(texts), COMPONENTS), np.float16)
        components[is_stored] = self._stored.vectors[positions[is_stored]]
        is_filled = pc.not_equal(texts, "").to_numpy(zero_copy_only=False)
        for row in np.flatnonzero(is_filled & ~is_stored).tolist():
            components[row] = self._of_new_text(texts[row].as_py(), int(hashes[row]))
        return components

    def _of_new_text(self, text: str, text_hash: int) -> np.ndarray:
        """Return the components of a text that is not stored, and embed it unless that was done recently.

        No lock is needed: at worst, two threads embed one text, or each forgets one.
        """
        content = self._recent.get(text_hash)
        if content is None:
            content = self._projection.apply(self._sentence_encoder.embed(text)[None]).tobytes()
            self._recent[text_hash] = content
            if len(self._recent) > MAX_RECENT_TEXTS:
                self._recent.popitem(last=False)
        return np.frombuffer(content, np.float16)

    @functools.cached_property
    def _sentence_encoder(self) -> SentenceEncoder:
        return SentenceEncoder(self.options, self._content(GRAPH_FILE), self._content(TOKENIZER_FILE))

    @functools.cached_property
    def _projection(self) -> Projection:
        return Projection.from_bytes(self._content(PROJECTION_FILE))

    @functools.cached_property
    def _stored(self) -> TextVectors:
        return TextVectors.from_bytes(self._content(COMPONENTS_FILE))

    def _content(self, name: str) -> bytes:
        file = self._files[name]
        if isinstance(file, bytes):
            return file
        if not file.is_file():
            raise UserError(f"{file} is missing. If {file.parent} is in the cache, delete that folder.")
        return file.read_bytes()


def link_or_copy(source: Path, target: Path) -> None:
    """Give a file that never changes a second name, or copy it if the file system has no hard links."""
    with contextlib.suppress(OSError):
        target.hardlink_to(source)
    if not target.exists():
        shutil.copyfile(source, target)
