"""The machines that a command trains on: this one, or those of a Dask cluster."""

import contextlib
import functools
import importlib.util
import math
from dataclasses import dataclass, replace
from typing import Literal

import joblib
import torch

from autoctr_cli.errors import UserError
from autoctr_cli.executors.base import Executor, Failure
from autoctr_cli.executors.jobs import Job, run_jobs
from autoctr_cli.executors.local import LocalExecutor
from autoctr_cli.progress import unwatched
from autoctr_cli.schema import Checked
from autoctr_cli.training.hardware import DeviceChoice, Hardware, PrecisionChoice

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

    def start(self, workers: int | None) -> Executor:
        """On the user's cluster, `workers` is the most to use, and None stands for all."""
        if self.kind == "local":
            return LocalExecutor(workers or 1)
        if not importlib.util.find_spec("distributed"):
            raise UserError("executor=dask needs Dask. Install it with: pip install 'autoctr[dask]'")
        from autoctr_cli.executors.dask import DaskExecutor

        return DaskExecutor(self.address, workers, self.send_data)


def local_workers(hardware: Hardware) -> int:
    """What `workers=auto` means on this machine."""
    most = _TRIALS_PER_GPU * torch.cuda.device_count() if hardware.kind == "cuda" else _MAX_CPU_WORKERS
    return max(1, min(joblib.cpu_count() // hardware.threads, most))


@functools.lru_cache(maxsize=4)
def survey(
    cluster: ExecutorSettings, device: DeviceChoice, precision: PrecisionChoice, threads: int
) -> tuple[Hardware, int]:
    """One worker's hardware and the number of workers, by which a budget is planned."""
    found: list[Hardware | Failure] = []
    job = Job.of("", functools.partial(_own_hardware, device, precision, threads), found.append)
    with contextlib.closing(cluster.start(None)) as executor:
        run_jobs(executor, [job], lambda: math.inf, unwatched)
        if isinstance(found[0], Failure):
            raise UserError(f"A Dask worker cannot train: {found[0].reason.removeprefix('UserError: ')}")
        return replace(found[0], asked=(device, precision)), executor.workers


def _own_hardware(device: DeviceChoice, precision: PrecisionChoice, threads: int) -> Hardware:
    return replace(Hardware.choose(device, precision, threads), asked=None)
