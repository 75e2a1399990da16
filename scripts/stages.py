"""Run an `autoctr` command once, for scripts that can be rerun after an interruption."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from autoctr_cli.runs.directory import RESUMABLE

_REPORTS = ("compare", "transfer", "draw", "importance")


def autoctr(command: str, out: Path, *overrides: str) -> Path:
    """A finished step is skipped. An interrupted one is resumed, or set aside and done again.

    Changed overrides renew a report. For any other step they are refused, as they would mix two experiments.
    """
    finished, record = (out.with_name(f"{out.name}.{suffix}") for suffix in ("done", "overrides"))
    asked = shlex.join(overrides)
    if record.exists() and (before := record.read_text(encoding="utf-8")) != asked:
        if command not in _REPORTS:
            sys.exit(f"{out} was made with\n  {before}\nand not\n  {asked}\nChoose another --out.")
        finished.unlink(missing_ok=True)
    if finished.exists():
        return out
    resumes = command in RESUMABLE and (out / "manifest.json").exists()
    if out.exists() and not resumes:
        out.rename(out.with_name(f"{out.name}.before-{time.strftime('%Y%m%d-%H%M%S')}"))
    out.parent.mkdir(parents=True, exist_ok=True)
    record.write_text(asked, encoding="utf-8")
    target = f"{'resume' if resumes else 'out'}={out}"
    if status := subprocess.call([sys.executable, "-m", "autoctr_cli", command, target, *overrides]):
        if not out.exists():  # it was refused, so the overrides are free to change
            record.unlink()
        sys.exit(status)
    finished.touch()
    return out
