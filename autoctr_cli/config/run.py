"""The keys that say where a command writes and what it computes with.

Every command accepts all of `RunSettings`, even keys that it has no use for, so that a script can pass the
same overrides to each of its commands.
"""

from dataclasses import dataclass
from typing import Literal

from autoctr_cli.core.checked import Checked, Count
from autoctr_cli.core.errors import UserError

DeviceChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "fp32", "bf16"]


@dataclass(frozen=True, kw_only=True)
class RunSettings(Checked):
    """The keys that every command has. The settings of each command extend this class.

    Attributes:
        out: The run directory. None gives a new one under `runs/`.
        cache: The folder that keeps encoded data sets and the cost model from one run to the next.
        seed: The seed of the command's random draws. The split has its own, `dataset.split_seed`.
        workers: How many trials train at once. "auto" is one for every `threads` cores, or three per GPU.
        threads: The CPU threads of each worker.
        device: Where networks run. "auto" takes a GPU if one is usable.
        precision: The precision of training. "auto" takes bf16 if the hardware supports it.

    >>> RunSettings(out="runs/today", workers=4).threads
    1
    """

    out: str | None = None
    cache: str = ".cache/autoctr"
    seed: int = 42
    workers: Count | Literal["auto"] = "auto"
    threads: Count = 1
    device: DeviceChoice = "auto"
    precision: PrecisionChoice = "auto"


@dataclass(frozen=True, kw_only=True)
class ExecutorSettings(Checked):
    """The `executor` group, which says where trials run.

    Attributes:
        kind: "local" is worker processes on this machine, "in_process" is the command's own process, and
            "dask" is a Dask cluster.
        address: The address of a Dask scheduler. None starts a cluster on this machine's loopback interface.
        send_data: Whether to copy the data even to a Dask worker that can read the cache itself.

    Example::

        ExecutorSettings(kind="dask", address="tcp://head:8786")
    """

    kind: Literal["local", "in_process", "dask"] = "local"
    address: str | None = None
    send_data: bool = False

    def __post_init__(self) -> None:
        if self.address and self.kind != "dask":
            raise UserError("executor.address names a Dask scheduler, so it needs Dask. Add executor=dask.")
