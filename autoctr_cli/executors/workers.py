"""The machines that a command trains on: this one, or those of a Dask cluster."""

import contextlib
import functools
import importlib.util
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import joblib
import torch

from autoctr_cli.core.checked import Checked
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.progress import unwatched
from autoctr_cli.executors.base import Executor, Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.model.hardware import DeviceChoice, Hardware, PrecisionChoice

_TRIALS_PER_GPU = 3
_MAX_CPU_WORKERS = 16


@dataclass(frozen=True, kw_only=True)
class ExecutorSettings(Checked):
    kind: Literal["local", "dask"]
    address: str | None = None
    send_data: bool = False

    def __post_init__(self) -> None:
        if self.address and self.kind != "dask":
            raise UserError("executor.address is that of a Dask scheduler. Add executor=dask.")

    def start(self, workers: int | None, places: Callable[[int], int] = int) -> Executor:
        """On the user's cluster, `workers` is the most to use, and None stands for all."""
        if self.kind == "local":
            return LocalExecutor(workers or 1)
        if not importlib.util.find_spec("distributed"):
            raise UserError("executor=dask needs Dask. Install it with: pip install 'autoctr[dask]'")
        from autoctr_cli.executors.dask import DaskExecutor

        return DaskExecutor(self.address, workers, self.send_data, places)


@dataclass(frozen=True)
class Machine:
    hardware: Hardware
    gpus: int

    @classmethod
    def here(cls, hardware: Hardware) -> "Machine":
        return cls(hardware, torch.cuda.device_count() if hardware.kind == "cuda" else 0)

    def places(self, cores: int) -> int:
        """How many trials it should run at once on so many cores."""
        return max(1, min(cores // self.hardware.threads, _TRIALS_PER_GPU * self.gpus or cores))


def local_workers(hardware: Hardware) -> int:
    """What `workers=auto` means on this machine."""
    machine = Machine.here(hardware)
    places = machine.places(joblib.cpu_count())
    return places if machine.gpus else min(places, _MAX_CPU_WORKERS)


def survey(
    cluster: ExecutorSettings, device: DeviceChoice, precision: PrecisionChoice, threads: int
) -> tuple[Machine, int]:
    """One worker's machine, and the cluster's places if all are like it. A budget is planned by these."""
    found: list[Machine | Failure] = []
    job = Job.of("", functools.partial(_own_machine, device, precision, threads), found.append)
    with contextlib.closing(cluster.start(None)) as executor:
        run_jobs(executor, [job], lambda: math.inf, unwatched)
    if isinstance(machine := found[0], Failure):
        raise UserError(f"A Dask worker cannot train: {machine.reason.removeprefix('UserError: ')}")
    with contextlib.closing(cluster.start(None, machine.places)) as executor:
        return replace(
            machine, hardware=replace(machine.hardware, asked=(device, precision))
        ), executor.workers


def _own_machine(device: DeviceChoice, precision: PrecisionChoice, threads: int) -> Machine:
    return Machine.here(replace(Hardware.choose(device, precision, threads), asked=None))
