"""Notices and live progress on standard error. Users' text is never read as markup or control codes."""

import contextlib
import logging
import re
import time
from collections.abc import Iterator

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from autoctr_cli.core.progress import Status

_LOG_SECONDS = 15.0  # between progress lines, where standard error is a file
_ASCII = str.maketrans("●│─├└┴┼", "*|-++++")  # for the drawing of an architecture


def console(stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = 200
    return made


def visible(text: object) -> str:
    """Control characters as escapes, line breaks aside."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], str(text))


def say(target: Console, text: str, style: str | None = None) -> None:
    text = text.translate(_ASCII) if target.options.ascii_only else text
    target.print(visible(text), style=style, soft_wrap=True)


class _Reporter(logging.Handler):
    """A log handler that prints notices. Progress goes to the spinner, or else to a line now and then."""

    def __init__(self, target: Console) -> None:
        super().__init__()
        self._target, self._activity, self._next = target, "", 0.0
        self.spinner = Spinner("line" if target.options.ascii_only else "dots")

    def emit(self, record: logging.LogRecord) -> None:
        if not isinstance(status := record.msg, Status):
            say(self._target, record.getMessage(), "yellow" if record.levelno >= logging.WARNING else "dim")
        elif self._target.is_terminal:
            self.spinner.update(text=Text(str(status)))
        elif status.activity != self._activity or time.monotonic() >= self._next:
            self._activity, self._next = status.activity, time.monotonic() + _LOG_SECONDS
            say(self._target, str(status))


@contextlib.contextmanager
def reporting(target: Console) -> Iterator[None]:
    """Show the package's log and its progress."""
    logger, handler = logging.getLogger("autoctr_cli"), _Reporter(target)
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    live = Live(handler.spinner, console=target, transient=True, refresh_per_second=4)
    try:
        with live if target.is_terminal else contextlib.nullcontext():
            yield
    finally:
        logger.removeHandler(handler)
