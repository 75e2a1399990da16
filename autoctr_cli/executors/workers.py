"""The workers that a command trains on: processes of this machine, or those of a Dask cluster."""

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
from autoctr_cli.learners.cost_calibration import gauge, machine_key
from autoctr_cli.learners.cost_model import CostModel
from autoctr_cli.nn.hardware import Hardware, unsupported_gpus, usable_gpus

log = logging.getLogger(__name__)

_TRIALS_PER_GPU = 3
_MAX_CPU_WORKERS = 16


@dataclass(frozen=True)
class Machine:
    """What one worker's machine trains with."""

    hardware: Hardware
    gpus: int
    key: str  # of its cost model

    @classmethod
    def here(cls, settings: RunSettings) -> "Machine":
        hardware = replace(Hardware.choose(settings.device, settings.precision, settings.threads), asked=None)
        if settings.device != "cpu" and (problem := unsupported_gpus()):
            log.warning("A GPU is left unused: %s", problem)
        gpus = len(usable_gpus()) if hardware.kind == "cuda" else 0
        return cls(hardware, gpus, machine_key(hardware))

    def places(self, cores: int) -> int:
        """How many trials it should run at once on so many cores."""
        return max(1, min(cores // self.hardware.threads, _TRIALS_PER_GPU * self.gpus or cores))


class Workers:
    """An executor, with the hardware and the number of workers by which a budget is planned.

    A cluster is planned as if all its machines were like the first that answers.
    """

    def __init__(self, settings: RunSettings) -> None:
        executor = getattr(settings, "executor", ExecutorSettings())
        self._settings, asked = settings, None if settings.workers == "auto" else settings.workers
        if executor.address:
            with contextlib.closing(new_executor(executor, None)) as first:
                self._machine = _run(first, "Waiting for a worker", functools.partial(Machine.here, settings))
        else:
            self._machine = Machine.here(settings)
            places = self._machine.places(joblib.cpu_count())
            asked = asked or (places if self._machine.gpus else min(places, _MAX_CPU_WORKERS))
        self.executor = new_executor(executor, asked, self._machine.places)
        self.count = asked if asked and executor.address else self.executor.workers
        self.hardware = replace(self._machine.hardware, asked=(settings.device, settings.precision))

    def run(self, activity: str, task: Task) -> Any:
        """The result of one task that the command cannot do without."""
        return _run(self.executor, activity, task)

    @functools.cached_property
    def cost_model(self) -> CostModel:
        """Gauged once and then kept in the cache, since new timings would give a seed other trials."""
        path = (
            Path(self._settings.cache).expanduser()
            / f"cost-v{formats.COST_MODEL.version}-{self._machine.key}.json"
        )
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # a cache may be shared and read-only
                stack.enter_context(locking(path.with_suffix(".lock")))
            with contextlib.suppress(UserError):  # not there yet, or damaged
                return formats.COST_MODEL.load(CostModel, path)
            model = self.run("Gauging this machine", functools.partial(gauge, self.hardware))
            with contextlib.suppress(OSError):
                formats.COST_MODEL.write(path, plain(model))
            return model


def new_executor(
    settings: ExecutorSettings, workers: int | None, places: Callable[[int], int] = int
) -> Executor:
    """On the user's cluster, `workers` is the most to use, and None stands for all."""
    if settings.kind != "dask":
        return LocalExecutor(workers or 1) if settings.kind == "local" else InProcessExecutor()
    require("distributed", purpose="executor=dask", extra="dask")
    from autoctr_cli.executors.dask import DaskExecutor

    return DaskExecutor(settings.address, workers, settings.send_data, places)


def _run(executor: Executor, activity: str, task: Task) -> Any:
    results: list[Any] = []
    run_jobs(executor, [Job.of(activity, task, results.append)])
    if isinstance(results[0], Failure):
        raise UserError(f"A worker cannot train: {results[0].reason.removeprefix('UserError: ')}")
    return results[0]
