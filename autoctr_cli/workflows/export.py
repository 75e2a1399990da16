"""`autoctr export`: write a model as ONNX with its encoder file, once onnxruntime agrees with torch."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path

from autoctr_cli.config.commands import ExportSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import RunError, UserError
from autoctr_cli.core.files import replacing
from autoctr_cli.core.progress import Status
from autoctr_cli.ensemble.model import Model
from autoctr_cli.export.encoder_file import as_json
from autoctr_cli.export.onnx_check import ROWS, largest_difference, make_probe, require_extra
from autoctr_cli.export.onnx_file import as_onnx, check_size
from autoctr_cli.runs.directory import choose_folder, describe, new_run

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExportResult:
    """The exported files, and how they were checked."""

    output: Path
    encoder: Path
    inputs: dict[str, int]  # each one's number of columns
    checked_rows: int
    largest_difference: float  # in probability, between onnxruntime and torch


def export(settings: ExportSettings) -> ExportResult:
    if not settings.model:
        raise UserError("Give a model to export: autoctr export model=DIR output=FILE.onnx")
    require_extra()
    folder = choose_folder(settings.out, "export")
    output, beside = _paths(Path(settings.output).expanduser() if settings.output else folder / "model.onnx")
    model = Model.load(Path(settings.model).expanduser())
    if model.memory:
        raise UserError(
            "model: it has a memory of earlier rows, which an ONNX graph cannot hold. Use `predict` or "
            "autoctr_cli.load, or train one without: autoctr final-fit run=DIR features.memory=false"
        )
    if joined := model.encoder.joins.columns:
        log.warning(
            "The export holds no side tables. Whoever encodes its rows has to join %s.", ", ".join(joined)
        )
    check_size(model)
    Status("Exporting and checking", 0, 1, None, math.inf).report()
    probe = make_probe(model)
    try:
        content = as_onnx(model, probe.inputs)
        difference = largest_difference(content, probe)
    except Exception as error:  # torch and onnxruntime have no common class of errors
        raise _failure(model, error) from error
    inputs = {name: each.shape[1] for name, each in probe.inputs.items()}
    with new_run(folder):
        with replacing(output) as graph_file, replacing(beside) as encoder_file:
            graph_file.write(content)
            encoder_file.write(as_json(model.encoder))
        facts = {"inputs": inputs, "checked_rows": ROWS, "largest_difference": difference}
        describe(folder, "export", plain(settings), facts)
    return ExportResult(output, beside, inputs, ROWS, difference)


def _paths(output: Path) -> tuple[Path, Path]:
    """No part of a model ends as these two do, and a link is replaced and not followed."""
    if output.suffix != ".onnx" and not output.is_dir():
        raise UserError(f"output: {output} must end in .onnx, so that it can replace no part of a model.")
    beside = output.parent / f"{output.stem}.encoder.json"
    for path in (output, beside):
        if path.exists() and not path.is_file():
            raise UserError(f"output: {path} is a folder or a device. Name a file, such as model.onnx.")
    return output, beside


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
