"""Make it safe for a host program, such as a pre-forking web server, to fork while our code is scoring.

A forked child gets a copy of every lock but only the thread that forked. If another thread held a lock at
that moment, nothing in the child will ever release it. So forks wait for the code that may hold one.
"""

import os
import threading
import time

# A fork goes ahead after so long, because the other thread may itself be waiting for the one that forks.
_MAX_WAIT_SECONDS = 10
_POLL_SECONDS = 0.001

_entry_lock = threading.Lock()  # held during a fork, so that no thread enters a block meanwhile
_threads_inside: list[int] = []  # a thread is listed once for each block that it is inside
_importing_process_id = os.getpid()


class HoldingOffForks:
    """A context manager that makes a fork by another thread wait until its block has ended.

    Any number of threads may be inside such blocks at once, and a fork waits at most `_MAX_WAIT_SECONDS`.

    Example::

        with HoldingOffForks(), self._lock:
            ...
    """

    def __enter__(self) -> None:
        with _entry_lock:
            _threads_inside.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        _threads_inside.remove(threading.get_ident())


def is_forked() -> bool:
    """Return whether this process is a fork that was made after this module had been imported."""
    return os.getpid() != _importing_process_id


def _wait_for_other_threads() -> None:
    """Keep threads from entering a `HoldingOffForks` block, and wait for those inside one to leave."""
    _entry_lock.acquire()
    deadline = time.monotonic() + _MAX_WAIT_SECONDS
    while set(_threads_inside) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(
        before=_wait_for_other_threads,
        after_in_parent=_entry_lock.release,
        after_in_child=_entry_lock.release,
    )
