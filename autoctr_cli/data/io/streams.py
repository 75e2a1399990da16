"""Open a text file as a stream, decompressed according to its suffix."""

import codecs
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa

from autoctr_cli.core.errors import UserError

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
# What reading a damaged or truncated file raises.
FAULTS = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile, zlib.error)
_SAVE = "Save it as CSV or Parquet."
_SIGNATURE_BYTES = 8
# The first bytes of the binary formats that are given by mistake, and what to tell the user about each.
_SIGNATURES = {
    b"\x1f\x8b": "is gzipped. End its name in .gz.",
    b"\x28\xb5\x2f\xfd": "is compressed with Zstandard. End its name in .zst.",
    b"PK\x03\x04": f"is a workbook or a zip archive. {_SAVE} The name of an archive must end in .zip.",
    b"\xd0\xcf\x11\xe0": f"is an Excel workbook. {_SAVE}",
    b"Obj\x01": f"is an Avro file. {_SAVE}",
    b"ARROW1": f"is a Feather file. {_SAVE}",
    b"ORC": f"is an ORC file. {_SAVE}",
    b"PAR1": "is a Parquet file in an archive. Unpack it.",
}


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[pa.NativeFile]:
    """Open a file that is written in `encoding` as a stream of UTF-8 bytes."""
    with ExitStack() as stack:
        stream = _unpacked(path, stack)
        if codecs.lookup(encoding).name != "utf-8":
            stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
        yield stream


@contextmanager
def open_lines(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    """Open a file that is written in `encoding` as a Python text stream."""
    with ExitStack() as stack:
        yield io.TextIOWrapper(_unpacked(path, stack), encoding)


def first_bytes(path: Path, count: int) -> bytes:
    """Return at most the first `count` bytes of a file's decompressed content."""
    with ExitStack() as stack:
        return _unpacked(path, stack).read(count)


def not_text(path: Path, encoding: str) -> UserError:
    """Return the error for a file that cannot be decoded, which names its real format if that is known."""
    head = first_bytes(path, _SIGNATURE_BYTES)
    for signature, problem in _SIGNATURES.items():
        if head.startswith(signature):
            return UserError(f"{path} {problem}")
    cure = "Save it as UTF-8, or name the encoding that it was saved in with dataset.encoding=NAME."
    return UserError(f"{path} is not {encoding} text. {cure}")


def _unpacked(path: Path, stack: ExitStack) -> pa.NativeFile:
    """Open a file's decompressed bytes, which `stack` closes. A zip archive must hold one visible file."""
    suffix = path.suffix.lower()
    if suffix == ".xz":
        return pa.PythonFile(stack.enter_context(lzma.open(path)), "r")
    if suffix != ".zip":
        return stack.enter_context(pa.input_stream(path, CODECS.get(suffix)))
    archive = stack.enter_context(zipfile.ZipFile(path))
    members = [
        entry for entry in archive.infolist() if not entry.is_dir() and Path(entry.filename).name[0] != "."
    ]
    if len(members) != 1:
        raise UserError(f"{path} holds {len(members)} files, and not one. Unpack it, and name the log.")
    try:
        return pa.PythonFile(stack.enter_context(archive.open(members[0])), "r")
    except RuntimeError as error:  # it has a password, or a method that Python lacks
        raise UserError(f"{path} cannot be read: {error}. Unpack it first.") from None
