"""Values that wait in a temporary file between the stages of encoding."""

import pickle
import threading
from dataclasses import dataclass
from typing import IO, Generic, TypeVar

T = TypeVar("T")


class Spill:
    """A file of pickles. It has no name and ends with this process, so nothing else can have written it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock, self._end = file, threading.Lock(), 0

    def put(self, value: T) -> "Spilled[T]":
        content = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            start = self._file.seek(self._end)
            self._end += self._file.write(content)
        return Spilled(self, start, len(content))

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


@dataclass(frozen=True, slots=True)
class Spilled(Generic[T]):
    """The place of one value in a spill file."""

    spill: Spill
    start: int
    size: int

    def get(self) -> T:
        return pickle.loads(self.spill.read(self.start, self.size))
