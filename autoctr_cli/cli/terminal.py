"""Notices and live progress on standard error. Users' text is never read as markup or control codes."""

import logging
import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from autoctr_cli.core.progress import Status, Watcher

_LOG_SECONDS = 15.0  # between progress lines, where standard error is a file


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 200
    return made


def visible(text: object) -> str:
    """Control characters as escapes, line breaks aside."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def say(target: Console, text: str, style: str | None = None) -> None:
    target.print(visible(text), style=style, soft_wrap=True)


class _Notices(logging.Handler):
    def __init__(self, target: Console) -> None:
        super().__init__()
        self._target = target

    def emit(self, record: logging.LogRecord) -> None:
        say(self._target, record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "dim")


@contextmanager
def reporting(target: Console) -> Iterator[Watcher]:
    """Show the package's log, and yield a watcher that shows progress."""
    logger, handler = logging.getLogger("autoctr_cli"), _Notices(target)
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        if target.is_terminal:
            spinner = Spinner("dots")
            with Live(spinner, console=target, transient=True, refresh_per_second=4):
                yield lambda status: spinner.update(text=Text(_line(status)))
        else:
            yield _Lines(target)
    finally:
        logger.removeHandler(handler)


class _Lines:
    def __init__(self, target: Console) -> None:
        self._target, self._activity, self._next = target, "", 0.0

    def __call__(self, status: Status) -> None:
        if status.activity != self._activity or time.monotonic() >= self._next:
            self._activity, self._next = status.activity, time.monotonic() + _LOG_SECONDS
            say(self._target, _line(status))


def _line(status: Status) -> str:
    parts = [f"{status.activity}: {status.done} of at most {status.total} done"]
    if status.best_logloss is not None:
        parts.append(f"best logloss {status.best_logloss:.5f}")
    if math.isfinite(status.seconds_left) and status.seconds_left < 1e8:
        parts.append("{}:{:02d} left".format(*divmod(max(0, round(status.seconds_left)), 60)))
    return ", ".join(parts)
