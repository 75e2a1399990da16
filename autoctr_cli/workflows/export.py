"""`autoctr export`: write a model as ONNX or as a bundle, once onnxruntime agrees with torch."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.serving import ExportSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.core.files import check_writable, replacing, write_file
from autoctr_cli.core.progress import Status
from autoctr_cli.features.encoding.intake import output_names
from autoctr_cli.model.model import Model
from autoctr_cli.runs.directory import MODEL_INDEX, choose_folder, describe, new_run
from autoctr_cli.serving.export.encoder_file import as_json
from autoctr_cli.serving.export.onnx_check import ROWS, Probe, largest_difference, make_probe, require_extra
from autoctr_cli.serving.export.onnx_file import as_encoded_onnx, as_onnx, check_size
from autoctr_cli.serving.runtime.storage import Contents, model_id, write_bundle

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    """The exported files, and how they were checked."""

    format: str
    output: Path
    encoder: Path | None
    inputs: dict[str, int]  # each one's number of columns
    outputs: list[str]
    checked_rows: int
    largest_difference: float  # in probability, between onnxruntime and torch


def export(settings: ExportSettings) -> ExportResult:
    if not settings.model:
        raise UserError("Give a model to export: autoctr export model=DIR output=FILE.onnx")
    require_extra()
    folder, is_bundle = choose_folder(settings.out, "export"), settings.format == "bundle"
    output = Path(settings.output or folder / ("bundle" if is_bundle else "model.onnx")).expanduser()
    if is_bundle:
        _check_folder(output, folder)
    beside = None if is_bundle else _encoder_path(output, settings.format)
    check_writable(output if is_bundle else output.parent, "output")
    model = Model.load(source := Path(settings.model).expanduser())
    identity = model_id(source / MODEL_INDEX)
    if model.memory and not is_bundle:
        raise UserError(
            "model: it has a memory of earlier rows, which an ONNX graph cannot hold. Use format=bundle, or "
            "train one without: autoctr final-fit run=DIR features.memory=false"
        )
    check_size(model)
    Status("Exporting and checking", 0, 1, None, math.inf).report()
    probe, content, difference = _checked(model, _FORMATS[settings.format])
    inputs = {name: math.prod(each.shape[1:]) for name, each in probe.inputs.items()}
    with new_run(folder):
        if is_bundle:
            write_bundle(output, Contents(identity, model.encoder, model.memory, model.ledger, content))
        elif beside:
            with replacing(output) as graph_file, replacing(beside) as encoder_file:
                graph_file.write(content)
                encoder_file.write(as_json(model.encoder))
        else:
            write_file(output, content)
        facts = {"inputs": inputs, "checked_rows": ROWS, "largest_difference": difference}
        describe(folder, "export", plain(settings), facts)
    return ExportResult(
        settings.format, output, beside, inputs, output_names(model.encoder), ROWS, difference
    )


def _onnx(model: Model) -> tuple[Probe, bytes]:
    if joined := model.encoder.joins.columns:
        log.warning(
            "The export holds no side tables. Whoever encodes its rows has to join %s.", ", ".join(joined)
        )
    return (probe := make_probe(model)), as_onnx(model, probe.inputs)


def _bundle(model: Model) -> tuple[Probe, bytes]:
    return (probe := make_probe(model, encoded_inputs=True)), as_encoded_onnx(model, probe.inputs)


def _onnx_raw(model: Model) -> tuple[Probe, bytes]:
    from autoctr_cli.serving.export.raw.file import as_raw_onnx  # it needs the extra

    return as_raw_onnx(model)


_FORMATS = {"onnx": _onnx, "bundle": _bundle, "onnx-raw": _onnx_raw}


def _checked(model: Model, make: Callable[[Model], tuple[Probe, bytes]]) -> tuple[Probe, bytes, float]:
    try:
        probe, content = make(model)
        return probe, content, largest_difference(content, probe)
    except UserError:
        raise
    except Exception as error:  # torch and onnxruntime have no common class of errors
        raise _failure(model, error) from error


def _check_folder(output: Path, run: Path) -> None:
    """A server may be reading an earlier bundle, so none is written over."""
    if output.is_symlink() or (output.exists() and (not output.is_dir() or any(output.iterdir()))):
        raise UserError(f"output: {output} already exists. Name a new folder, and point a link at it.")
    if run.resolve().is_relative_to(output.resolve()):
        raise UserError(
            f"output: {output} would hold the run directory. Name another folder, or another out."
        )


def _encoder_path(output: Path, form: str) -> Path | None:
    """No part of a model ends as these two do, and a link is replaced and not followed."""
    if output.suffix != ".onnx" and not output.is_dir():
        raise UserError(f"output: {output} must end in .onnx, so that it can replace no part of a model.")
    beside = output.parent / f"{output.stem}.encoder.json" if form == "onnx" else None
    for path in filter(None, (output, beside)):
        if path.exists() and not path.is_file():
            raise UserError(f"output: {path} is a folder or a device. Name a file, such as model.onnx.")
    return beside


def _failure(model: Model, error: BaseException) -> Exception:
    while error.__cause__:
        error = error.__cause__
    reason = (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
    modules = {name: type(model.types[name]).__module__ for name in sorted(model.block_types)}
    own = [name for name, module in modules.items() if not module.startswith("autoctr_cli.")]
    if not own:
        return RunError(f"The export failed, and nothing was written: {reason}.")
    return UserError(
        f"blocks.types.{' or '.join(own)} cannot be exported, and nothing was written: {reason}.\n"
        "Its forward must use torch operations that ONNX has, branch on no tensor's values, "
        "and take the batch size from x.shape[0], not len(x)."
    )
