"""The result of `export`."""

import shlex

from rich.console import Console

from autoctr_cli.cli.display import show
from autoctr_cli.cli.terminal import say
from autoctr_cli.workflows.export import ExportResult


@show.register
def _(result: ExportResult, out: Console) -> None:
    if result.format == "bundle":
        say(out, f"Wrote {result.output}: a bundle for autoctr_cli.runtime.load")
    else:
        flat = result.format == "onnx-raw"
        shapes = {name: "rows" if flat and n == 1 else f"rows, {n}" for name, n in result.inputs.items()}
        inputs = ", ".join(f"{name} [{shape}]" for name, shape in shapes.items())
        say(
            out,
            f"Wrote {result.output}: {inputs} -> {', '.join(f'{name} [rows]' for name in result.outputs)}",
        )
    if result.encoder:
        say(out, f"Wrote {result.encoder}: how raw cells become those inputs")
    checked = f"Checked in onnxruntime on {result.checked_rows:,} synthetic rows."
    say(out, f"{checked} The largest difference from torch is {result.largest_difference:.1e}.")
    if result.format == "bundle":
        say(out, f"Next: autoctr serve model={shlex.quote(str(result.output))}")
