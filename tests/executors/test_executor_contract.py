"""What every executor on this machine promises to the loop that drives it."""

import contextlib
import math
import multiprocessing.connection
import time
from functools import partial

import pytest

from autoctr_cli.core.errors import Conflict
from autoctr_cli.executors.base import Failure, attempt, drive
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
        self.running = 0

    def next(self):
        if not self.waiting:
            return None
        self.running += 1
        self.most = max(self.most, self.running)
        return self.waiting.pop(0)

    def done(self, key, result):
        self.running -= 1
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


def test_a_result_that_came_in_while_the_driver_was_busy_is_kept_at_the_deadline():
    executor = LocalExecutor(2)

    class BusyUntilTheDeadline(Tasks):
        def done(self, key, result):
            super().done(key, result)
            if key == "first":
                self.waiting = [("arrives", list), ("too slow", partial(time.sleep, 600))]

        def tick(self):
            if self.running == 2:
                assert multiprocessing.connection.wait([executor._busy[2].pipe], 300)
                return -math.inf
            return math.inf

    work = BusyUntilTheDeadline(first=list)
    with contextlib.closing(executor):
        drive(executor, work)
    assert work.results == [("first", []), ("arrives", [])]


def test_no_queued_task_is_begun_after_the_deadline():
    work = Tasks(queued=list)
    work.tick = lambda: -math.inf if work.running else math.inf
    drive(InProcessExecutor(), work)
    assert (work.most, work.results) == (1, [])


def test_a_failure_has_the_whole_message_of_any_kind_of_user_error():
    def refuse():
        raise Conflict("long " * 200)

    assert attempt(refuse).user_error == "long " * 200
    assert attempt(partial(math.sqrt, -1)).user_error is None
