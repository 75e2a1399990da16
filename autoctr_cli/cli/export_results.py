"""The result of `export`."""

from rich.console import Console

from autoctr_cli.cli.display import show
from autoctr_cli.cli.terminal import say
from autoctr_cli.workflows.export import ExportResult


@show.register
def _exported(result: ExportResult, out: Console) -> None:
    inputs = ", ".join(f"{name} [rows, {columns}]" for name, columns in result.inputs.items())
    say(out, f"Wrote {result.output}: {inputs} -> probability [rows]")
    say(out, f"Wrote {result.encoder}: how raw cells become those inputs")
    say(
        out,
        f"Checked in onnxruntime on {result.checked_rows:,} synthetic rows. "
        f"The largest difference from torch is {result.largest_difference:.1e}.",
    )
