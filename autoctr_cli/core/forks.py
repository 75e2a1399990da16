"""Keep a fork from copying a lock that another thread holds, which the child would wait on for ever."""

import os
import threading
import time

_PATIENCE_SECONDS = 10  # the work may itself be waiting for the thread that forks

_entry, _working = threading.Lock(), list[int]()
_first_process = os.getpid()


class HoldingOffForks:
    """Any number of threads may be inside at once. A fork waits until they have left."""

    def __enter__(self) -> None:
        with _entry:
            _working.append(threading.get_ident())

    def __exit__(self, *_: object) -> None:
        _working.remove(threading.get_ident())


def is_forked() -> bool:
    return os.getpid() != _first_process


def _wait_for_others() -> None:
    _entry.acquire()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while set(_working) - {threading.get_ident()} and time.monotonic() < deadline:
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_wait_for_others, after_in_parent=_entry.release, after_in_child=_entry.release
    )
