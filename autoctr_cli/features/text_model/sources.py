"""Find a sentence encoder's files in a folder, or download them from the Hugging Face Hub.

Only a graph and some JSON files are read, so no code of the model's repository ever runs.
"""

import json
import logging
import os
import re
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

from autoctr_cli.core.checked import parse
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.extras import require
from autoctr_cli.features.text_model.sentence_encoder import MAX_TOKENS, EncoderOptions, Pooling

log = logging.getLogger(__name__)

_KEY = "features.text_model"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
# In order of preference. A quantised graph has a quarter of the size, which every bundle carries.
_GRAPHS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_TOKENIZER = "tokenizer.json"
_POOLING_SETTINGS = "1_Pooling/config.json"
_LENGTH_SETTINGS = "sentence_bert_config.json"
_POOLINGS: dict[str, Pooling] = {"mean": "mean", "cls": "first", "lasttoken": "last", "max": "max"}


@dataclass(frozen=True)
class EncoderFiles:
    """A sentence encoder on this machine.

    Example::

        files = find_encoder("Xenova/all-MiniLM-L6-v2")
    """

    options: EncoderOptions
    graph: Path
    tokenizer: Path


def find_encoder(name: str) -> EncoderFiles:
    """Return the encoder that `features.text_model` names. A folder goes before a model of the same name."""
    require("onnxruntime", "tokenizers", "huggingface_hub", purpose=_KEY, extra="text")
    folder = Path(name).expanduser()
    if folder.is_dir():
        return _files_in(folder, folder.resolve().name, place=str(folder))
    if folder.exists():
        raise UserError(f"{_KEY}: {name} is a file. Name the folder that has the graph and {_TOKENIZER}.")
    if not _HUB_NAME.fullmatch(name):
        raise UserError(
            f"{_KEY}: {name} is not a folder, and not a Hugging Face name such as Xenova/all-MiniLM-L6-v2."
        )
    return _files_in(_hub_folder(name), name, place=name)


def _files_in(folder: Path, name: str, place: str) -> EncoderFiles:
    """Return the encoder in a folder. Errors call that folder `place`."""
    graph = _graph_in(folder)
    if not graph:
        raise UserError(
            f"{_KEY}: {place} has no ONNX graph, such as onnx/model.onnx. Name a model that has one, such as "
            "Xenova/all-MiniLM-L6-v2, or convert this one with `optimum-cli export onnx`."
        )
    if not (folder / _TOKENIZER).is_file():
        raise UserError(f"{_KEY}: {place} has no {_TOKENIZER}. Save the model's tokenizer there.")
    length_path = folder / _LENGTH_SETTINGS
    longest = parse(int, _settings(length_path).get("max_seq_length") or MAX_TOKENS, str(length_path))
    options = EncoderOptions(name, _pooling(folder / _POOLING_SETTINGS), min(longest, MAX_TOKENS))
    return EncoderFiles(options, graph, folder / _TOKENIZER)


def _graph_in(folder: Path) -> Path | None:
    """Return the graph with the most preferred of the usual names, or else the folder's only graph."""
    usual = [folder / name for name in _GRAPHS if (folder / name).is_file()]
    every_graph = [*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")]
    if usual:
        return usual[0]
    return every_graph[0] if len(every_graph) == 1 else None


def _pooling(path: Path) -> Pooling:
    """Return the pooling that a file of sentence-transformers asks for. Most encoders take the mean."""
    settings = _settings(path)
    for their_name, pooling in _POOLINGS.items():
        flags = (value for key, value in settings.items() if key.startswith(f"pooling_mode_{their_name}"))
        if settings.get("pooling_mode") == their_name or any(flags):
            return pooling
    return "mean"


def _settings(path: Path) -> dict[str, Any]:
    """Return the keys of a JSON file, or none if there is no such file."""
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise UserError(f"{_KEY}: {path} is damaged: {error}.") from None


def _hub_folder(name: str) -> Path:
    """Return a model's folder in Hugging Face's cache, into which it is downloaded unless it is there.

    A model that is there is not looked up again. So a run needs no network, and is not changed by an upload.
    """
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # the library reads these when it is imported
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    from huggingface_hub import errors, try_to_load_from_cache

    try:
        tokenizer = try_to_load_from_cache(name, _TOKENIZER)
        if isinstance(tokenizer, str) and _graph_in(Path(tokenizer).parent):
            return Path(tokenizer).parent
        return _download(name)
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        raise UserError(
            f"{_KEY}: {name} is not a folder, and Hugging Face has no such model that you may read. Check "
            "the name. For a private or a gated model, set HF_TOKEN."
        ) from None
    except UserError:
        raise
    except Exception as error:  # the library's transports have no common base of their errors
        reason = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise UserError(
            f"{_KEY}: {name} is not a folder, and could not be downloaded from Hugging Face: {reason}. Check "
            "the name and the network, or copy the model to this machine and name its folder."
        ) from None


def _download(name: str) -> Path:
    """Download what an encoder needs, and return its folder. The graph comes last, and marks it complete."""
    log.info("Downloading the text model %s", name)
    tokenizer = _download_file(name, _TOKENIZER)
    if not tokenizer:
        raise UserError(
            f"{_KEY}: {name} is not a folder, and Hugging Face has no {_TOKENIZER} under that name. Name a "
            "sentence encoder, such as Xenova/all-MiniLM-L6-v2."
        )
    _download_file(name, _POOLING_SETTINGS)
    _download_file(name, _LENGTH_SETTINGS)
    for graph in _GRAPHS:
        if _download_file(name, graph):
            break
    return tokenizer.parent


def _download_file(name: str, file: str) -> Path | None:
    """Download one of a model's files, or return None if the model has no such file."""
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, file))
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        # A mirror may answer with a bare 404, which the library takes for a fault of the network.
        cause = error.__cause__
        if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
            return None
        raise
