"""Ctrl-C reaches every process of a terminal's group. Only the driver should act on it."""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator
from multiprocessing import resource_tracker


@contextlib.contextmanager
def starting_processes() -> Iterator[None]:
    """Threads and processes that start in this block never see Ctrl-C. This thread sees it afterwards."""
    pressed: list[int] = []
    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                handler = signal.signal(signal.SIGINT, lambda number, _: pressed.append(number))
                stack.callback(signal.signal, signal.SIGINT, handler)
            if sys.platform != "win32":
                resource_tracker.ensure_running()  # its start unblocks the signal
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            yield
    finally:
        if pressed:
            signal.raise_signal(signal.SIGINT)
