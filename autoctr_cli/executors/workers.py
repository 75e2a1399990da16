"""Turn a command's settings into the workers that it trains on, on this machine or on a Dask cluster."""

import contextlib
import functools
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib

from autoctr_cli import formats
from autoctr_cli.config.run import ExecutorSettings, RunSettings
from autoctr_cli.core.checked import plain
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.extras import require
from autoctr_cli.core.locks import locking
from autoctr_cli.executors.base import Executor, Failure, Task
from autoctr_cli.executors.in_process import InProcessExecutor
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.learners.cost_calibration import calibrate_cost_model, machine_key
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.hardware import Hardware, unsupported_gpus, usable_gpus

log = logging.getLogger(__name__)

_TRIALS_PER_GPU = 3  # as in the paper's Appendix C.3
_MAX_CPU_WORKERS = 16  # the most that `workers=auto` starts on a machine without a GPU


@dataclass(frozen=True)
class Machine:
    """The training hardware of the machine that a worker runs on."""

    hardware: Hardware
    gpus: int  # how many GPUs its trials use, which is 0 when they train on the CPU
    key: str  # identifies machines that can share one cost model

    @classmethod
    def here(cls, settings: RunSettings) -> "Machine":
        """Describe the machine of the calling process, under the device, precision and threads asked for."""
        chosen = Hardware.choose(settings.device, settings.precision, settings.threads)
        # Hardware that remembers what was asked for chooses again wherever it is unpickled. This value may
        # travel from a cluster to the driver, and has to keep describing the cluster.
        hardware = replace(chosen, asked=None)
        if settings.device != "cpu":
            problem = unsupported_gpus()
            if problem:
                log.warning("A GPU is left unused: %s", problem)
        gpus = len(usable_gpus()) if hardware.kind == "cuda" else 0
        return cls(hardware, gpus, machine_key(hardware))

    def trials_at_once(self, cores: int) -> int:
        """Return how many trials should run at once on so many CPU cores of this machine."""
        trials = cores // self.hardware.threads
        if self.gpus:
            trials = min(trials, _TRIALS_PER_GPU * self.gpus)
        return max(1, trials)


class Workers:
    """A command's executor, with the facts about its workers that are needed to plan a time budget.

    A cluster is planned as if all its machines were like the first one that answers.

    Attributes:
        executor: Runs the command's tasks. The caller closes it.
        count: The number of trials to plan on running at once. It is fixed, whereas `executor.workers`
            follows a cluster as it grows and shrinks.
        hardware: The device, precision and threads for tasks to train with.

    Example::

        workers = Workers(settings)
        with contextlib.closing(workers.executor):
            seconds = workers.cost_model.seconds(data, candidate)
            run_jobs(workers.executor, jobs)
    """

    def __init__(self, settings: RunSettings) -> None:
        self._settings = settings
        executor_settings = getattr(settings, "executor", ExecutorSettings())  # not every command has the key
        max_tasks = None if settings.workers == "auto" else settings.workers
        if executor_settings.address:
            self._machine = _machine_of_cluster(executor_settings, settings)
        else:
            self._machine = Machine.here(settings)
            max_tasks = max_tasks or _default_worker_count(self._machine)
        self.executor = new_executor(executor_settings, max_tasks, self._machine.trials_at_once)
        # A cluster may still grow to the size that the user gave.
        self.count = max_tasks if max_tasks and executor_settings.address else self.executor.workers
        # With `asked` set, each worker chooses again on its own machine, and so finds its own GPU.
        self.hardware = replace(self._machine.hardware, asked=(settings.device, settings.precision))

    def run(self, activity: str, task: Task) -> Any:
        """Run one task that the command cannot do without, and return its result.

        The progress display says `activity` meanwhile. A failure of the task raises a `UserError`.
        """
        return _run_essential(self.executor, activity, task)

    @functools.cached_property
    def cost_model(self) -> CostModel:
        """The model that predicts training times on the workers' machine.

        It is calibrated once, by timing a few networks on a worker, and then kept in the cache folder. New
        timings would differ a little, and the same seed would then lead to different trials.
        """
        file_name = f"cost-v{formats.COST_MODEL.version}-{self._machine.key}.json"
        path = Path(self._settings.cache).expanduser() / file_name
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # the cache may be shared and read-only
                stack.enter_context(locking(path.with_suffix(".lock")))
            with contextlib.suppress(UserError):  # the file is not there yet, or is damaged
                return formats.COST_MODEL.load(CostModel, path)
            model = self.run(
                "Measuring this machine's speed", functools.partial(calibrate_cost_model, self.hardware)
            )
            with contextlib.suppress(OSError):
                formats.COST_MODEL.write(path, plain(model))
            return model


def new_executor(
    settings: ExecutorSettings,
    max_tasks: int | None,
    places_for_threads: Callable[[int], int] = lambda threads: threads,
) -> Executor:
    """Build the kind of executor that `settings` name.

    `max_tasks` is the most tasks to run at once. None means as many as the user's Dask cluster has room for,
    and one anywhere else. `places_for_threads` is given the number of threads of a worker in that cluster,
    and returns how many tasks it should run at once.
    """
    if settings.kind == "local":
        return LocalExecutor(max_tasks or 1)
    if settings.kind == "in_process":
        return InProcessExecutor()
    require("distributed", purpose="executor=dask", extra="dask")
    from autoctr_cli.executors.dask import DaskExecutor

    return DaskExecutor(settings.address, max_tasks, settings.send_data, places_for_threads)


def _machine_of_cluster(executor_settings: ExecutorSettings, settings: RunSettings) -> Machine:
    """Wait for a worker of the user's cluster, and return the description of its machine."""
    with contextlib.closing(new_executor(executor_settings, None)) as executor:
        return _run_essential(executor, "Waiting for a worker", functools.partial(Machine.here, settings))


def _default_worker_count(machine: Machine) -> int:
    """Return the number of workers that `workers=auto` stands for on this machine."""
    count = machine.trials_at_once(joblib.cpu_count())
    return count if machine.gpus else min(count, _MAX_CPU_WORKERS)


def _run_essential(executor: Executor, activity: str, task: Task) -> Any:
    """Run one task and return its result. Raise a `UserError` if it fails."""
    results: list[Any] = []
    run_jobs(executor, [Job.of(activity, task, results.append)])
    if isinstance(results[0], Failure):
        raise UserError(f"A worker cannot train: {results[0].reason.removeprefix('UserError: ')}")
    return results[0]
