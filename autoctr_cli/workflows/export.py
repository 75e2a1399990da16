"""`autoctr export`: write a model as an ONNX file or as a bundle for the runtime.

Nothing is written until onnxruntime has run the graph on a *probe* of made-up rows and agreed with torch.
"""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.serving import ExportSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.core.files import check_writable, replacing, write_file
from autoctr_cli.core.progress import Status
from autoctr_cli.features.base import FAMILIES
from autoctr_cli.features.encoding.intake import output_names
from autoctr_cli.features.memory.design import MemoryDesign
from autoctr_cli.model.model import Model
from autoctr_cli.runs.directory import MODEL_INDEX, choose_folder, new_run, write_manifest_and_config
from autoctr_cli.serving.export.encoder_file import as_json
from autoctr_cli.serving.export.onnx_check import (
    PROBE_ROWS,
    Probe,
    largest_difference,
    make_probe,
    require_extra,
)
from autoctr_cli.serving.export.onnx_file import as_encoded_onnx, as_onnx, check_size, row_wise_note
from autoctr_cli.serving.runtime.storage import BundleContents, model_id, write_bundle

log = logging.getLogger(__name__)

_MAX_REASON_LENGTH = 300  # characters that are quoted of an exporter's error, which can run to pages


@dataclass(frozen=True)
class ExportResult:
    """The exported files, and how they were checked."""

    format: str
    output: Path  # the ONNX file, or the bundle's folder
    encoder: Path | None  # for format=onnx, the JSON file that says how to encode rows for the graph
    inputs: dict[str, int]  # by input of the graph, its number of columns
    outputs: list[str]
    checked_rows: int
    largest_difference: float  # between the probabilities of onnxruntime and those of torch


def export(settings: ExportSettings) -> ExportResult:
    """Convert the model to an ONNX graph, check that in onnxruntime, and write it in `settings.format`."""
    if not settings.model:
        raise UserError("Give a model to export: autoctr export model=DIR output=FILE.onnx")
    require_extra()
    folder = choose_folder(settings.out, "export")
    output, encoder_path = _output_paths(settings, folder)

    source = Path(settings.model).expanduser()
    model = Model.load(source)
    identity = model_id(source / MODEL_INDEX)
    _check_exportable(model, settings.format)
    probe, graph, difference = _checked_graph(model, settings.format)
    inputs = {name: math.prod(array.shape[1:]) for name, array in probe.inputs.items()}
    note = None if settings.format == "bundle" else row_wise_note(model)
    if note:
        log.warning("%s", note)

    with new_run(folder):
        if settings.format == "bundle":
            write_bundle(output, BundleContents(identity, model.encoder, model.memory, model.ledger, graph))
        elif encoder_path:
            with replacing(output) as graph_file, replacing(encoder_path) as encoder_file:
                graph_file.write(graph)
                encoder_file.write(as_json(model.encoder, note))
        else:
            write_file(output, graph)
        facts = {"inputs": inputs, "checked_rows": PROBE_ROWS, "largest_difference": difference}
        write_manifest_and_config(folder, "export", plain(settings), facts)
    return ExportResult(
        settings.format, output, encoder_path, inputs, output_names(model.encoder), PROBE_ROWS, difference
    )


def _output_paths(settings: ExportSettings, folder: Path) -> tuple[Path, Path | None]:
    """Return where to write the export and, for format=onnx, its encoder file. Refuse unsafe places.

    `folder` is the run directory, which holds the export unless `settings.output` is set.
    """
    if settings.format == "bundle":
        output = Path(settings.output or folder / "bundle").expanduser()
        _check_bundle_folder(output, folder)
        return output, None
    output = Path(settings.output or folder / "model.onnx").expanduser()
    encoder_path = output.parent / f"{output.stem}.encoder.json" if settings.format == "onnx" else None
    _check_onnx_files(output, encoder_path)
    return output, encoder_path


def _check_bundle_folder(output: Path, run: Path) -> None:
    """Refuse anything but a new or empty folder, since a server may be reading an earlier bundle there."""
    is_occupied = output.exists() and (not output.is_dir() or any(output.iterdir()))
    if output.is_symlink() or is_occupied:
        raise UserError(f"output: {output} already exists. Name a new folder, and point a link at it.")
    if run.resolve().is_relative_to(output.resolve()):
        raise UserError(
            f"output: {output} would hold the run directory. Name another folder, or another out."
        )
    check_writable(output, "output")


def _check_onnx_files(output: Path, encoder_path: Path | None) -> None:
    """Refuse paths at which writing could damage a model.

    No file of a model ends in .onnx or .encoder.json, and writing replaces a link instead of following it.
    """
    if output.suffix != ".onnx" and not output.is_dir():
        raise UserError(f"output: {output} must end in .onnx, so that it cannot overwrite a model's files.")
    for path in filter(None, (output, encoder_path)):
        if path.exists() and not path.is_file():
            raise UserError(f"output: {path} is a folder or a device. Name a file, such as model.onnx.")
    check_writable(output.parent, "output")


def _check_exportable(model: Model, export_format: str) -> None:
    """Refuse a model that the format cannot hold, or that is too large for ONNX."""
    if model.encoder.texts and export_format == "onnx-raw":
        names = ",".join(model.encoder.texts)
        raise UserError(
            f"model: it reads the words of {names}, and an ONNX graph cannot cut a text into words. Use "
            f"format=bundle, or fit again with features.memory=false and 'dataset.categorical=[{names}]'. If "
            "your config has dataset.categorical or dataset.text, add these columns to the first and take "
            "them out of the second."
        )
    design = model.encoder.derived.memory
    if design and export_format != "bundle":
        raise UserError(f"model: {_beyond_a_graph(design, bool(model.encoder.text_model))}")
    check_size(model)


def _beyond_a_graph(design: MemoryDesign, has_text_model: bool) -> str:
    """Say what of a memory's design an ONNX graph cannot hold, and what to do instead."""
    own = [feature for feature in design.added if feature.family() not in FAMILIES]
    if own:
        name = own[0].describe()
        return f"its feature {name} is Python code, which an ONNX graph cannot hold. Use format=bundle."
    what = "a memory (counts and histories of earlier rows)"
    if not design.has_state:
        names = "; ".join(feature.describe() for feature in design.added)
        what = f"features that are computed outside the graph ({names})"
    keys = "features.memory=false features.text_model=null" if has_text_model else "features.memory=false"
    return (
        f"it has {what}, which an ONNX graph cannot hold. Use format=bundle, or train a model that it can "
        f"hold: autoctr final-fit run=DIR {keys}"
    )


def _checked_graph(model: Model, export_format: str) -> tuple[Probe, bytes, float]:
    """Return the probe, the serialised graph, and the largest difference from torch on the probe's rows."""
    Status("Exporting and checking", 0, 1, None, math.inf).report()
    try:
        probe, graph = _GRAPH_BUILDERS[export_format](model)
        return probe, graph, largest_difference(graph, probe)
    except UserError:
        raise
    except Exception as error:  # torch and onnxruntime have no common class of errors
        raise _export_error(model, error) from error


def _onnx_graph(model: Model) -> tuple[Probe, bytes]:
    """Build the graph of format=onnx, whose caller encodes rows as the encoder file describes."""
    joined_columns = model.encoder.joins.columns
    if joined_columns:
        log.warning(
            "The export holds no side tables, so the code that calls it has to join these columns: %s.",
            ", ".join(joined_columns),
        )
    probe = make_probe(model)
    return probe, as_onnx(model, probe.inputs)


def _bundle_graph(model: Model) -> tuple[Probe, bytes]:
    """Build the graph of a bundle, which takes rows that the runtime has encoded."""
    probe = make_probe(model, encoded_inputs=True)
    return probe, as_encoded_onnx(model, probe.inputs)


def _raw_graph(model: Model) -> tuple[Probe, bytes]:
    """Build the graph of format=onnx-raw, which takes raw columns and encodes them itself."""
    from autoctr_cli.serving.export.raw.file import as_raw_onnx  # it imports optional packages

    return as_raw_onnx(model)


_GRAPH_BUILDERS = {"onnx": _onnx_graph, "bundle": _bundle_graph, "onnx-raw": _raw_graph}


def _export_error(model: Model, error: BaseException) -> Exception:
    """Return the error to raise for a failed export. It blames the user's own block types, if any."""
    while error.__cause__:
        error = error.__cause__
    message = str(error).strip() or type(error).__name__
    reason = message.splitlines()[0][:_MAX_REASON_LENGTH].rstrip(".")
    custom_types = [
        name
        for name in sorted(model.block_types)
        if not type(model.types[name]).__module__.startswith("autoctr_cli.")
    ]
    if not custom_types:
        return RunError(f"The export failed, and nothing was written: {reason}.")
    return UserError(
        f"blocks.types.{' or '.join(custom_types)} cannot be exported, and nothing was written: {reason}.\n"
        "Its forward must use torch operations that ONNX has, branch on no tensor's values, "
        "and take the batch size from x.shape[0], not len(x)."
    )
