"""The processor that a cell runs on."""

import os
import platform
import re
from pathlib import Path


def free_cores() -> int:
    """Those that `taskset` leaves to this process."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu() -> str:
    info = Path("/proc/cpuinfo")
    text = info.read_text(encoding="utf-8") if info.exists() else ""
    named = re.search(r"^model name\s*: (.+)$", text, re.MULTILINE)
    return (named[1] if named else platform.machine()) + " with bf16" * ("bf16" in text)
