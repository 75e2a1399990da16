"""What every executor on this machine promises to the loop that drives it."""

import contextlib
import math
import time
from functools import partial

import pytest

from autoctr_cli.executors.base import Failure, drive
from autoctr_cli.executors.in_process import InProcessExecutor
from autoctr_cli.executors.local import LocalExecutor


@pytest.fixture(params=[LocalExecutor, InProcessExecutor])
def executor(request):
    with contextlib.closing(request.param(2)) as executor:
        yield executor


class Tasks:
    """Work that notes each result, and the most tasks that ran at once."""

    def __init__(self, **tasks):
        self.waiting, self.results, self.most = list(tasks.items()), [], 0

    def next(self, running):
        if not self.waiting:
            return None
        self.most = max(self.most, len(running) + 1)
        return self.waiting.pop(0)

    def done(self, key, result):
        self.results.append((key, result))

    def tick(self):
        return math.inf


def test_each_task_ends_once_under_its_own_key_and_an_error_fails_it_alone(executor):
    work = Tasks(a=partial(pow, 2, 5), raises=partial(math.sqrt, -1), none=partial(time.sleep, 0), b=list)
    drive(executor, work)
    results = dict(work.results)
    failure = results.pop("raises")
    assert isinstance(failure, Failure)
    assert failure.reason.startswith("ValueError: ")
    assert results == {"a": 32, "none": None, "b": []}
    assert (len(work.results), work.most) == (4, executor.workers)


def test_closing_drops_unfinished_tasks_and_later_ones_still_run(executor):
    executor.submit(1, partial(time.sleep, 600))
    executor.close()
    executor.close()
    assert executor.collect(0) == []
    work = Tasks(later=partial(pow, 2, 3))
    drive(executor, work)
    assert work.results == [("later", 8)]
