"""Real worker processes, on tasks from the standard library, which start quickly."""

import contextlib
import logging
import math
import multiprocessing
import os
import signal
import time
from functools import partial

import pytest

from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.local import LocalExecutor


@pytest.fixture
def executor():
    with contextlib.closing(LocalExecutor(2)) as executor:
        yield executor


def results_of(executor, tasks, deadline=lambda: math.inf):
    results = {}
    jobs = [Job(name, lambda t=task: t, partial(results.__setitem__, name)) for name, task in tasks.items()]
    run_jobs(executor, jobs, deadline)
    return results


def test_a_failing_task_or_a_dying_worker_fails_that_task_alone(executor):
    tasks = {
        "beside": partial(pow, 2, 5),
        "killed": partial(signal.raise_signal, signal.SIGKILL),
        "raises": partial(int, "abc"),
        "memory": partial(bytearray, 2**62),
        "exits": partial(os._exit, 3),
        "after": partial(pow, 3, 2),
    }
    results = results_of(executor, tasks)
    assert (results.pop("beside"), results.pop("after")) == (32, 9)
    causes = {
        "killed": "SIGKILL",
        "raises": "ValueError: invalid",
        "memory": "MemoryError",
        "exits": "status 3",
    }
    for name, cause in causes.items():
        assert isinstance(results[name], Failure)
        assert cause in results[name].reason


def test_a_worker_is_reused_and_leaves_ctrl_c_to_the_driver(executor):
    worker = results_of(executor, {"pid": os.getpid})["pid"]
    assert worker != os.getpid()
    assert results_of(executor, {"ctrl-c": partial(signal.raise_signal, signal.SIGINT)}) == {"ctrl-c": None}
    assert results_of(executor, {"pid": os.getpid})["pid"] == worker


def test_the_deadline_ends_a_running_task(executor, caplog):
    others = multiprocessing.active_children()
    caplog.set_level(logging.DEBUG, "autoctr_cli.core.progress")

    def deadline():
        return -math.inf if caplog.records else math.inf  # a status means that the task has been started

    assert results_of(executor, {"sleeps": partial(time.sleep, 600)}, deadline) == {}
    assert multiprocessing.active_children() == others
    assert results_of(executor, {"later": partial(pow, 2, 3)}) == {"later": 8}


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_worker_that_failed_on_a_gpu_is_replaced(executor, on_gpu):
    torch = "import sys, types; sys.modules['torch'] = torch = types.ModuleType('torch')"
    torch += f"; torch.cuda = torch; torch.is_initialized = lambda: {on_gpu}"
    tasks = partial(exec, torch, {}), os.getpid, partial(int, "abc"), os.getpid
    _, before, failure, after = (results_of(executor, {"task": task})["task"] for task in tasks)
    assert (isinstance(failure, Failure), before != after) == (True, on_gpu)


def test_ctrl_c_does_not_reach_a_worker_that_is_starting(executor):
    others = set(multiprocessing.active_children())
    executor.submit(0, partial(pow, 2, 3))
    (worker,) = set(multiprocessing.active_children()) - others
    os.kill(worker.pid, signal.SIGINT)
    assert executor.collect(300) == [(0, 8)]
