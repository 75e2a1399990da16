"""Park values in a temporary file, so that a log larger than memory can be processed in several passes."""

import pickle
import threading
from dataclasses import dataclass
from typing import IO, Generic, TypeVar

T = TypeVar("T")


class Spill:
    """An append-only store of pickled values in one open file. Several threads may use it at once.

    The caller owns the file, which must be an anonymous temporary one. Unpickling from it is safe only
    because no other process can have written it.

    >>> import tempfile
    >>> with tempfile.TemporaryFile() as file:
    ...     handle = Spill(file).put([1, 2, 3])
    ...     handle.get()
    [1, 2, 3]
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()  # all threads share the file's position
        self._end = 0

    def put(self, value: T) -> "Spilled[T]":
        """Write a value to the file, and return a handle that reads it back."""
        content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            start = self._file.seek(self._end)
            self._end += self._file.write(content)
        return Spilled(self, start, len(content))

    def read(self, start: int, size: int) -> bytes:
        """Return `size` bytes of the file from the offset `start`."""
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


@dataclass(frozen=True, slots=True)
class Spilled(Generic[T]):
    """A handle on one value in a `Spill`, as `Spill.put` returns it. It works while the file is open."""

    spill: Spill
    start: int  # the value's offset in the file, in bytes
    size: int  # in bytes

    def get(self) -> T:
        """Read the value from the file. Each call returns a new copy."""
        return pickle.loads(self.spill.read(self.start, self.size))
