"""Describe the processor that the benchmark runs on, which is recorded with each result."""

import os
import platform
import re
from pathlib import Path


def free_cores() -> int:
    """Return how many cores this process may use, which `taskset` can make fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cpu() -> str:
    """Return the processor's model name, and whether it has the bf16 instructions that speed up training."""
    cpuinfo = Path("/proc/cpuinfo")
    text = cpuinfo.read_text(encoding="utf-8") if cpuinfo.exists() else ""
    model_line = re.search(r"^model name\s*: (.+)$", text, re.MULTILINE)
    name = model_line[1] if model_line else platform.machine()
    return f"{name} with bf16" if "bf16" in text else name
