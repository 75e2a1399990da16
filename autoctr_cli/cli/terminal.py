"""Print text, log messages and live progress. A user's text is never read as markup or as control codes."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator
from dataclasses import replace

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from autoctr_cli.core.progress import Status

_LOG_SECONDS = 15.0  # between progress lines, when standard error is a file
_FILE_WIDTH = 200  # in columns; wide enough that a table in a log file rarely wraps
_ASCII = str.maketrans("●│─├└┴┼", "*|-++++")  # for the drawing of an architecture


def console(stderr: bool = False) -> Console:
    """Return a console on standard output or standard error that prints text exactly as it is given."""
    target = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not target.is_terminal:
        target.width = _FILE_WIDTH
    return target


def visible(text: object) -> str:
    """Return the text with every control character but the line break written as an escape sequence."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], str(text))


def say(target: Console, text: str, style: str | None = None) -> None:
    """Print the text without adding line breaks, so that a command in it can be copied whole."""
    if target.options.ascii_only:
        text = text.translate(_ASCII)
    target.print(visible(text), style=style, soft_wrap=True)


class _Reporter(logging.Handler):
    """A log handler that prints messages and shows progress.

    A terminal shows the latest status beside a spinner. A file gets a line whenever the activity changes,
    and otherwise one every `_LOG_SECONDS`.
    """

    def __init__(self, target: Console) -> None:
        super().__init__()
        self._target = target
        self._spinner = Spinner("line" if target.options.ascii_only else "dots")
        self._started = time.monotonic()
        self._latest: tuple[Status, float] | None = None  # with the time at which it was reported
        self._logged_activity = ""
        self._next_line_time = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        status = record.msg
        if not isinstance(status, Status):
            say(self._target, record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "dim")
            return
        now = time.monotonic()
        self._latest = (status, now)
        line_is_due = status.activity != self._logged_activity or now >= self._next_line_time
        if line_is_due and not self._target.is_terminal:
            self._logged_activity = status.activity
            self._next_line_time = now + _LOG_SECONDS
            say(self._target, self._progress_text())

    def spinner(self) -> Spinner:
        """Return the spinner with the current times, which keep running between two reports."""
        self._spinner.update(text=Text(self._progress_text()))
        return self._spinner

    def _progress_text(self) -> str:
        if self._latest is None:
            return ""
        status, reported = self._latest
        now = time.monotonic()
        seconds_left = status.seconds_left - (now - reported)
        return str(replace(status, seconds_left=seconds_left, seconds_elapsed=now - self._started))


@contextlib.contextmanager
def reporting(target: Console) -> Iterator[None]:
    """Show the package's log messages and progress on `target` while the block runs."""
    logger = logging.getLogger("autoctr_cli")
    handler = _Reporter(target)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    live = Live(get_renderable=handler.spinner, console=target, transient=True, refresh_per_second=4)
    try:
        with live if target.is_terminal else contextlib.nullcontext():
            yield
    finally:
        logger.removeHandler(handler)
