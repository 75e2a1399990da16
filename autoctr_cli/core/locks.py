"""A file lock between processes, which the operating system releases even if its holder crashes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from errno import EINVAL, ENOLCK, ENOSYS, ENOTSUP, EOPNOTSUPP
from pathlib import Path

from filelock import FileLock

# The error numbers by which a file system, often a networked one, says that it has no locks.
_LOCKS_UNSUPPORTED = (EINVAL, ENOLCK, ENOSYS, ENOTSUP, EOPNOTSUPP)


@contextmanager
def locking(path: Path, blocking: bool = True) -> Iterator[bool]:
    """Hold an exclusive lock on the file at `path` for the length of the block, and yield True.

    On a file system without locks, the block runs unprotected and False is yielded. If another process holds
    the lock, this waits for it, or raises `filelock.Timeout` at once if `blocking` is False.
    """
    with ExitStack() as stack:
        is_held = True
        try:
            # A soft lock is a file that merely exists, so a crash would leave it locked for ever.
            stack.enter_context(FileLock(path, blocking=blocking, fallback_to_soft=False))
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _LOCKS_UNSUPPORTED:
                raise
            is_held = False
        yield is_held
