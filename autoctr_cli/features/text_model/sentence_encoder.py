"""Turn a text into a vector, with a tokenizer and an ONNX graph."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.extras import require
from autoctr_cli.core.onnx_sessions import open_session

MAX_TOKENS = 128  # a transformer's time grows faster than its text, and a text's topic shows at its start
Pooling = Literal["mean", "first", "last", "max"]

_MAX_CHARACTERS = 4096  # more than MAX_TOKENS cover, so that a huge cell is not even tokenised
_POOLED_OUTPUT = "sentence_embedding"  # the output of a graph that pools its tokens itself
_TOKEN_AXES = 3  # [texts, tokens, dimensions]
_PROBE = "A first text."


@dataclass(frozen=True)
class EncoderOptions(Checked):
    """What a sentence encoder needs beside its graph and its tokenizer.

    >>> EncoderOptions("Xenova/all-MiniLM-L6-v2").pooling
    'mean'
    """

    name: str  # for messages only
    pooling: Pooling = "mean"  # how the vectors of a text's tokens become one
    max_tokens: Count = MAX_TOKENS


class SentenceEncoder:
    """Embeds one text at a time, on the calling thread. Several threads may share it.

    A batch would be a little quicker. But a quantised graph scales its numbers by the whole batch, so a text
    would get one vector in training and another in serving.

    Example::

        encoder = SentenceEncoder(options, graph.read_bytes(), tokenizer.read_bytes())
        vector = encoder.embed("Storm closes the harbour")
    """

    def __init__(self, options: EncoderOptions, graph: bytes, tokenizer: bytes) -> None:
        """Load the two files' content, and refuse a model that gives a text no vector."""
        require("onnxruntime", "tokenizers", purpose=f"The text model {options.name}", extra="text")
        import tokenizers

        self._options = options
        try:
            editable = tokenizers.Tokenizer.from_str(tokenizer.decode())
            editable.padding = None
            editable.truncation = tokenizers.Truncation(max_length=options.max_tokens)
            self._tokenizer = editable.compile()
        except ValueError as error:
            raise self._refusal(f"its tokenizer.json cannot be read: {error}") from None
        try:
            self._session = open_session(graph)
        except Exception as error:  # onnxruntime's errors have no narrower base
            cure = "It must be one whole file, which a Git LFS pointer or a graph with external data is not"
            raise self._refusal(f"its ONNX graph cannot be loaded. {cure}. {error}") from None
        self._input_types = {
            entry.name: np.int32 if entry.type == "tensor(int32)" else np.int64
            for entry in self._session.get_inputs()
        }
        self._output = self._vector_output()
        self.dimensions = len(self._pooled(np.array(self._tokenizer.encode(_PROBE).ids)))

    def embed(self, text: str) -> np.ndarray:
        """Return a text's vector of unit length as float16 [dimensions], or zeros if it has no tokens."""
        encoding = self._tokenizer.encode(text[:_MAX_CHARACTERS], encode_special_tokens=True)
        token_ids = np.array(encoding.ids)
        vector = self._pooled(token_ids) if len(token_ids) else np.zeros(self.dimensions)
        length = np.sqrt(np.square(vector).sum())
        if not 0 < length < np.inf:
            return np.zeros(self.dimensions, np.float16)
        return (vector / length).astype(np.float16)

    def _pooled(self, token_ids: np.ndarray) -> np.ndarray:
        """Run the graph on one text's tokens, and return its float64 vector."""
        known_inputs = {
            "input_ids": token_ids,
            "attention_mask": np.ones_like(token_ids),
            "token_type_ids": np.zeros_like(token_ids),
            "position_ids": np.arange(len(token_ids)),
        }
        unknown = [name for name in self._input_types if name not in known_inputs]
        if unknown:
            raise self._refusal(f"its graph asks for {unknown[0]!r}, which is no part of a text")
        inputs = {name: known_inputs[name].astype(dtype)[None] for name, dtype in self._input_types.items()}
        try:
            (output,) = self._session.run([self._output], inputs)
        except Exception as error:
            raise self._refusal(f"its graph fails on a text of {len(token_ids)} tokens: {error}") from None
        vectors = np.atleast_2d(output[0]).astype(np.float64)
        match self._options.pooling:
            case "mean":
                return vectors.mean(0)
            case "first":
                return vectors[0]
            case "last":
                return vectors[-1]
            case "max":
                return vectors.max(0)

    def _vector_output(self) -> str:
        """Return the name of the graph's output that has the text's vector, or else one for each token."""
        outputs: dict[str, Any] = {entry.name: entry.shape for entry in self._session.get_outputs()}
        if _POOLED_OUTPUT in outputs:
            return _POOLED_OUTPUT
        for name, shape in outputs.items():
            if len(shape) == _TOKEN_AXES and name != "logits":
                return name
        raise self._refusal(f"its graph gives {', '.join(outputs)}, and no vector of a text or of its tokens")

    def _refusal(self, reason: str) -> UserError:
        problem = f"features.text_model: {self._options.name} cannot be used: {reason.strip().rstrip('.')}."
        return UserError(f"{problem} Name a sentence encoder, such as Xenova/all-MiniLM-L6-v2.")
