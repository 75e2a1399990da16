"""Real Dask schedulers and workers, all on loopback."""

import contextlib
import importlib
import json
import math
import os
import signal
import subprocess
import sys
import time
from functools import partial

import dask
import psutil
import pytest
from distributed import Client

from autoctr_cli.core.errors import UserError
from autoctr_cli.core.parallel import worker_number
from autoctr_cli.core.progress import Status
from autoctr_cli.executors.base import Failure
from autoctr_cli.executors.dask import DaskExecutor
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.placement import Placement

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
# A block that holds the first trial that trains it, so that its worker can be killed in mid-trial.
HOLDING_BLOCK = """
import os, time
from dataclasses import dataclass
from autoctr_cli.nn.blocks.fm import Fm

@dataclass(frozen=True)
class Holding(Fm):
    def build(self, *arguments):
        if "AUTOCTR_WORKER" in os.environ:
            try:
                os.symlink(str(os.getppid()), os.environ["HELD"])
                time.sleep(600)
            except FileExistsError:
                pass
        return super().build(*arguments)
"""
# A driver that says when its task is running, and ends as the command line does.
INTERRUPTED = """
import contextlib, functools, os, signal, sys, time
from autoctr_cli.executors.dask import DaskExecutor
from autoctr_cli.executors.jobs import Job, run_jobs

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
jobs = [Job.of("", os.getpid, print), Job.of("", functools.partial(time.sleep, 600), print)]
try:
    with contextlib.closing(DaskExecutor(None, 1)) as executor:
        run_jobs(executor, jobs)
except KeyboardInterrupt:
    sys.exit(130)
"""


def wait_for(condition):
    for _ in range(3000):
        if found := condition():
            return found
        time.sleep(0.1)
    raise TimeoutError


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        (folder / "holding.py").write_text(HOLDING_BLOCK)
        paths = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        self.env = os.environ | {"PYTHONPATH": paths, "HELD": str(folder / "held")}
        file = folder / "scheduler.json"
        self.scheduler = self.start("dask", "scheduler", "--port", "0", "--scheduler-file", file, *LOOPBACK)
        self.address = json.loads(wait_for(lambda: file.exists() and file.read_text()))["address"]

    def start(self, module, *arguments, **options):
        command = [sys.executable, "-m", module, *map(str, arguments)]
        process = self._stack.enter_context(
            subprocess.Popen(command, env=self.env, cwd=self.folder, start_new_session=True, **options)
        )
        self._stack.callback(self.kill, process)
        return process

    def kill(self, process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def add_worker(self, *options):
        place = ("--local-directory", self.folder / "workers")
        return self.start("dask", "worker", self.address, "--nthreads", "1", *place, *LOOPBACK, *options)


@pytest.fixture
def cluster(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Cluster(tmp_path, stack)


def results_of(executor, tasks, deadline=lambda: math.inf):
    results = {}
    jobs = [Job.of(name, task, partial(results.__setitem__, name)) for name, task in tasks.items()]
    run_jobs(executor, jobs, deadline)
    return results


def test_a_search_loses_no_trial_when_a_worker_is_killed(cluster, clicks, journal):
    workers = {worker.pid: worker for worker in (cluster.add_worker("--no-nanny") for _ in range(2))}
    search = cluster.start(
        "autoctr_cli",
        *("search", *clicks, "out=run", "blocks=paper", "+blocks.types.fm.kind=holding:Holding"),
        *("searcher=evo", "trainer=paper", "trainer.max_epochs=1"),
        *("budget.trials=8", "budget.minutes=null", "budget.reseed=0"),
        *("executor=dask", f"executor.address={cluster.address}", "executor.send_data=true"),
        stderr=subprocess.PIPE,
        text=True,
    )
    wait_for(lambda: (cluster.folder / "held").is_symlink() or search.poll() is not None)
    assert search.poll() is None, search.stderr.read()
    cluster.kill(workers[int((cluster.folder / "held").readlink().name)])
    messages = search.communicate(timeout=300)[1]
    assert search.returncode == 0, messages
    trials = journal(cluster.folder / "run", "trials.jsonl")
    assert sorted((trial["id"], trial["status"]) for trial in trials) == [(n, "ok") for n in range(8)]
    deliveries = [line for line in messages.splitlines() if line.startswith("Sending the data")]
    assert len(deliveries) == len(set(deliveries)) == 2
    assert len(list((cluster.folder / "workers").rglob("train.ids"))) == 2


def test_a_task_waits_for_a_worker_and_the_deadline_ends_it_there(cluster, monkeypatch):
    with contextlib.closing(DaskExecutor(cluster.address, None)) as executor:
        joined = []
        monkeypatch.setattr(Status, "report", lambda _: joined or joined.append(cluster.add_worker()))
        pid = results_of(executor, {"pid": os.getpid})
        executor.submit(0, partial(time.sleep, 600))
        assert executor.collect(1) == []
        executor.close()
        wait_for(lambda: not psutil.pid_exists(pid["pid"]))
        assert results_of(executor, {"later": partial(pow, 2, 3)}) == {"later": 8}


def test_a_worker_without_a_users_module_ends_the_run_by_name(cluster, monkeypatch, tmp_path):
    cluster.add_worker()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere" / "only_here.py").write_text("def task(): pass")
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    with (
        contextlib.closing(DaskExecutor(cluster.address, None)) as executor,
        pytest.raises(UserError, match=r"tcp://127\.0\.0\.1:\d+: No module named 'only_here'"),
    ):
        results_of(executor, {"task": importlib.import_module("only_here").task})


def test_an_address_needs_the_dask_executor(autoctr):
    assert "Add executor=dask" in autoctr.refusal("search", "executor.address=tcp://127.0.0.1:1")


def test_its_own_cluster_listens_on_loopback_alone_and_survives_a_crash():
    tasks = {
        "killed": partial(signal.raise_signal, signal.SIGKILL),
        "raises": partial(int, "abc"),
        "after": partial(pow, 3, 2),
    }
    with contextlib.closing(DaskExecutor(None, 2)) as executor:
        results = results_of(executor, tasks)
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
    assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
    assert results.pop("after") == 9
    assert all(isinstance(result, Failure) for result in results.values())
    assert "SIGKILL" in results["killed"].reason
    assert "ValueError" in results["raises"].reason


def test_an_address_without_a_scheduler_is_refused(cluster):
    cluster.kill(cluster.scheduler)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "1s"}),
        pytest.raises(UserError, match="no Dask scheduler"),
    ):
        DaskExecutor(cluster.address, None).submit(0, os.getpid)


def test_workers_of_one_machine_keep_their_cap_take_its_gpus_in_turn_and_ask_for_more(cluster):
    """Each worker has four threads and room for one task. Dask alone would start all three tasks at once."""
    for _ in range(2):
        cluster.add_worker("--no-nanny", "--nthreads", "4")
    executor = DaskExecutor(cluster.address, 3, places_for_threads=lambda threads: threads // 4)
    with contextlib.closing(executor), Client(cluster.address, set_as_default=False) as client:
        wait_for(lambda: executor.workers == 2)
        assert sorted(results_of(executor, dict.fromkeys("ab", worker_number)).values()) == [0, 1]
        for ticket in range(3):
            executor.submit(ticket, partial(time.sleep, 600))
        wait_for(lambda: executor.collect(0) or _target(client) == 3)
        wait_for(lambda: all(client.processing().values()))
        assert [len(keys) for keys in client.processing().values()] == [1, 1]
        executor.close()
        wait_for(lambda: _target(client) == 0)


def _target(client):
    """The workers that an adaptive cluster would ask for, if it wanted all tasks started at once."""
    return client.sync(client.scheduler.adaptive_target, target_duration="1ms")


def test_places_are_numbered_for_each_machine():
    placement, (a, b, c, d) = Placement(int), (f"tcp://127.0.0.{n // 3 + 1}:{n + 1}" for n in range(4))
    placement.update({a: 2, b: 2, d: 1})
    assert [placement.take() for _ in range(5)] == [(0, a), (0, d), (1, a), (2, b), (3, b)]
    placement.update({b: 2, c: 2})
    assert [placement.take() for _ in range(2)] == [(0, c), (1, c)]


def test_ctrl_c_ends_its_own_cluster_without_a_word():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", INTERRUPTED], start_new_session=True, **pipes) as driver:
        worker = int(driver.stdout.readline())
        os.killpg(driver.pid, signal.SIGINT)
        assert (driver.communicate(timeout=300)[1], driver.returncode) == ("", 130)
    assert not psutil.pid_exists(worker)
