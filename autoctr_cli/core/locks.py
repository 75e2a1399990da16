"""A lock between processes, which the system releases however its holder ends."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from errno import EINVAL, ENOLCK, ENOSYS, ENOTSUP, EOPNOTSUPP
from pathlib import Path

from filelock import FileLock

_NO_LOCKS = (EINVAL, ENOLCK, ENOSYS, ENOTSUP, EOPNOTSUPP)


@contextmanager
def locking(path: Path, blocking: bool = True) -> Iterator[bool]:
    """Yields False, and holds nothing, on a file system without locks."""
    with ExitStack() as stack:
        held = True
        try:
            stack.enter_context(FileLock(path, blocking=blocking, fallback_to_soft=False))
        except (NotImplementedError, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NO_LOCKS:
                raise
            held = False
        yield held
