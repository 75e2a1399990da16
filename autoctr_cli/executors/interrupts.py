"""Start worker processes so that Ctrl-C does not reach them.

A terminal sends Ctrl-C (SIGINT) to every process of the foreground group. Only the driver should act on it:
it stops its workers itself, whereas an interrupted worker would print a traceback of its own.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from multiprocessing import resource_tracker


@contextlib.contextmanager
def starting_processes() -> Iterator[None]:
    """Hold back Ctrl-C for the length of a block that starts threads or processes.

    What starts in the block inherits a blocked SIGINT, except on Windows, which has no signal masks. A Ctrl-C
    that is pressed meanwhile is not lost: the driver receives it when the block ends.
    """
    deferred_signals: list[int] = []
    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
                old_handler = signal.signal(signal.SIGINT, lambda number, _: deferred_signals.append(number))
                stack.callback(signal.signal, signal.SIGINT, old_handler)
            if sys.platform != "win32":
                # The first child process would start the tracker, and starting it unblocks SIGINT.
                resource_tracker.ensure_running()
                old_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, old_mask)
            yield
    finally:
        if deferred_signals:
            signal.raise_signal(signal.SIGINT)
