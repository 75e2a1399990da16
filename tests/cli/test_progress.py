"""Progress shows time, on a terminal and in a log file."""

import io
import math
from types import SimpleNamespace

import pytest
from rich.console import Console

from autoctr_cli.cli import terminal
from autoctr_cli.core.progress import Status


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def test_a_log_file_gets_the_times_now_and_then_and_a_count_only_without_a_budget(clock):
    file = io.StringIO()
    with terminal.reporting(Console(file=file, force_terminal=False)):
        for elapsed in (5, 10, 25):
            clock.now = 1000 + elapsed
            Status("Searching", elapsed, 1500, 0.5, 120 - elapsed).report()
        Status("Training", 3, 8, None, math.inf).report()
    assert file.getvalue().splitlines() == [
        "Searching: 0:05 elapsed, at most 1:55 left, best validation logloss 0.50000",
        "Searching: 0:25 elapsed, at most 1:35 left, best validation logloss 0.50000",
        "Training: 0:25 elapsed, 3 of 8 done",
    ]


def test_a_terminals_clock_runs_on_between_reports(clock):
    file = io.StringIO()
    with terminal.reporting(Console(file=file, force_terminal=True, width=100, _environ={"TERM": "xterm"})):
        Status("Searching", 11, 1500, None, 120).report()
        clock.now += 30
    assert "Searching: 0:30 elapsed, at most 1:30 left" in file.getvalue()
