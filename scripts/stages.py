"""Run an `autoctr` command once, for scripts that can be rerun after an interruption."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from autoctr_cli.runs.directory import RESUMABLE_COMMANDS

_REPORTS = ("compare", "transfer", "draw", "importance")  # commands that only sum up other runs


def autoctr(command: str, out: Path, *overrides: str) -> Path:
    """Run `autoctr COMMAND` into the folder `out` unless that has been done, and return the folder.

    An interrupted command is resumed if it can be. Otherwise its folder is set aside and it starts again.
    Two files beside the folder keep the state: `OUT.overrides` has the overrides, and `OUT.done` marks the
    end. Changed overrides renew a report. Any other command refuses them, since they would mix experiments.
    """
    done_marker = out.with_name(f"{out.name}.done")
    overrides_file = out.with_name(f"{out.name}.overrides")
    requested = shlex.join(overrides)
    recorded = overrides_file.read_text(encoding="utf-8") if overrides_file.exists() else requested
    if recorded != requested:
        if command not in _REPORTS:
            sys.exit(f"{out} was made with\n  {recorded}\nand not\n  {requested}\nChoose another --out.")
        done_marker.unlink(missing_ok=True)
    if done_marker.exists():
        return out

    resumes = command in RESUMABLE_COMMANDS and (out / "manifest.json").exists()
    if out.exists() and not resumes:
        out.rename(out.with_name(f"{out.name}.before-{time.strftime('%Y%m%d-%H%M%S')}"))
    out.parent.mkdir(parents=True, exist_ok=True)
    overrides_file.write_text(requested, encoding="utf-8")
    target = f"resume={out}" if resumes else f"out={out}"
    status = subprocess.call([sys.executable, "-m", "autoctr_cli", command, target, *overrides])
    if status:
        if not out.exists():  # the command was refused, so its overrides are free to change
            overrides_file.unlink()
        sys.exit(status)
    done_marker.touch()
    return out
