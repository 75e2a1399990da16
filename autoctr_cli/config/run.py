"""The keys that every command accepts, so that one set of overrides serves a whole script."""

from dataclasses import dataclass
from typing import Literal

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.core.errors import UserError

DeviceChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "fp32", "bf16"]


@dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    """Where a command writes, and what it computes with."""

    out: str | None = None  # the run directory; by default a new one under runs/
    cache: str = ".cache/autoctr"
    seed: int = 42
    workers: Count | Literal["auto"] = "auto"  # one per `threads` cores; three per GPU
    threads: Count = 1  # per worker
    device: DeviceChoice = "auto"
    precision: PrecisionChoice = "auto"


@dataclass(frozen=True, kw_only=True)
class ExecutorSettings(Checked):
    """The `executor` group."""

    kind: Literal["local", "in_process", "dask"] = "local"
    address: str | None = None  # of a Dask scheduler; None starts a cluster on this machine's loopback
    send_data: bool = False  # whether to copy the data even to a Dask worker that can see the cache

    def __post_init__(self) -> None:
        if self.address and self.kind != "dask":
            raise UserError("executor.address is that of a Dask scheduler. Add executor=dask.")
