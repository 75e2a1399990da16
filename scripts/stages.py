"""Run an `autoctr` command once, for scripts that can be rerun after an interruption."""

import subprocess
import sys
from pathlib import Path

from autoctr_cli.runs.directory import RESUMABLE


def autoctr(command: str, out: Path, *overrides: str) -> Path:
    """A finished step is skipped, and an interrupted one is resumed if its command can be."""
    finished = out.with_name(f"{out.name}.done")
    if not finished.exists():
        target = "resume" if command in RESUMABLE and (out / "manifest.json").exists() else "out"
        subprocess.run(
            [sys.executable, "-m", "autoctr_cli", command, f"{target}={out}", *overrides], check=True
        )
        finished.touch()
    return out
