"""Print the result of `export`."""

import shlex

from rich.console import Console

from autoctr_cli.cli.display import show
from autoctr_cli.cli.terminal import say
from autoctr_cli.workflows.export import ExportResult


@show.register
def _show_export(result: ExportResult, out: Console) -> None:
    if result.format == "bundle":
        say(out, f"Wrote {result.output}: a bundle for `autoctr serve` and autoctr_cli.runtime.load")
    else:
        say(out, f"Wrote {result.output}: {_signature(result)}")
    if result.encoder:
        say(out, f"Wrote {result.encoder}: how to encode raw values as those inputs")
    checked = f"Checked in onnxruntime on {result.checked_rows:,} synthetic rows."
    say(out, f"{checked} The largest difference from PyTorch is {result.largest_difference:.1e}.")
    if result.format == "bundle":
        say(out, f"Next: autoctr serve model={shlex.quote(str(result.output))}")


def _signature(result: ExportResult) -> str:
    """Return the ONNX graph's inputs and outputs, each with its shape."""
    inputs = []
    for name, width in result.inputs.items():
        is_vector = result.format == "onnx-raw" and width == 1
        inputs.append(f"{name} [rows]" if is_vector else f"{name} [rows, {width}]")
    outputs = [f"{name} [rows]" for name in result.outputs]
    return f"{', '.join(inputs)} -> {', '.join(outputs)}"
