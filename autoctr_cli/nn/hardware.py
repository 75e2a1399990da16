"""Choose the device, the precision and the threads on which a network runs."""

import ctypes
import functools
import platform
import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import joblib
import torch
from pydantic import Field

from autoctr_cli.config.run import DeviceChoice, PrecisionChoice, RunSettings
from autoctr_cli.core.errors import UserError
from autoctr_cli.core.parallel import worker_number

_Choices = Annotated[tuple[DeviceChoice, PrecisionChoice] | None, Field(exclude=True)]  # never stored

_FIRST_BF16_CAPABILITY = 8  # the major compute capability from which NVIDIA's GPUs have bf16

# The numbers of two parameters of `mallopt` in glibc's malloc.h, and the values that they are given.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_KEPT_FREE_BYTES = 256 << 20
_LARGEST_HEAP_BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class Hardware:
    """A kind of device, a precision and a number of threads.

    Attributes:
        kind: "cpu" or "cuda".
        bf16: Whether matrix products run in bfloat16. Weights are fp32 either way.
        threads: The CPU threads that torch may use.
        asked: The user's `device` and `precision` settings, if `choose` made this value from them.

    Example:
        >>> hardware = Hardware.choose("cpu", "fp32", threads=1)
        >>> hardware.device, hardware.bf16
        (device(type='cpu'), False)
    """

    kind: str = "cpu"
    bf16: bool = False
    threads: int = 1
    asked: _Choices = field(default=None, compare=False)

    @classmethod
    def choose(cls, device: DeviceChoice, precision: PrecisionChoice, threads: int) -> "Hardware":
        """Resolve the user's settings for this machine. "auto" takes a GPU and bf16 where there are any."""
        kind = "cuda" if device != "cpu" and usable_gpus() else "cpu"
        if device == "cuda" and kind == "cpu":
            problem = unsupported_gpus()
            if problem:
                raise UserError(f"device=cuda, but {problem} Install one that has, or use device=cpu.")
            raise UserError(
                "device=cuda, but torch finds no GPU. Install a CUDA build of torch, or use device=cpu."
            )
        bf16 = _has_native_bf16(kind) if precision == "auto" else precision == "bf16"
        return cls(kind, bf16, threads, asked=(device, precision))

    def with_precision(self, precision: PrecisionChoice) -> "Hardware":
        """Return the same hardware in another precision. "auto" leaves the precision as it is."""
        if precision == "auto":
            return self
        asked = (self.asked[0], precision) if self.asked else None
        return replace(self, bf16=precision == "bf16", asked=asked)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the user's settings, so that a worker resolves them again for its own machine."""
        if self.asked:
            return Hardware.choose, (*self.asked, self.threads)
        return Hardware, (self.kind, self.bf16, self.threads)

    @property
    def device(self) -> torch.device:
        """The torch device of this process. A machine's workers take its GPUs in turn."""
        if self.kind == "cpu":
            return torch.device("cpu")
        gpus = usable_gpus()
        return torch.device(self.kind, gpus[worker_number() % len(gpus)])

    def autocast(self) -> torch.autocast:
        """Return the context in which a forward pass runs in this precision."""
        return torch.autocast(self.kind, torch.bfloat16, enabled=self.bf16)

    def activate(self) -> None:
        """Set up this thread for running networks: torch's threads, the GPU and the memory allocator."""
        torch.set_num_threads(self.threads)
        # L2 drives unused weights into the denormal range, where a CPU is many times slower.
        torch.set_flush_denormal(True)
        if self.kind == "cuda":
            torch.cuda.set_device(self.device)
        _keep_freed_memory()


def usable_gpus() -> list[int]:
    """Return the numbers of the visible GPUs for which this build of torch has code."""
    return [gpu for gpu in _visible_gpus() if _has_code_for(gpu)]


def unsupported_gpus() -> str | None:
    """Return a sentence that names the visible GPUs for which torch has no code, if there are any."""
    names = [torch.cuda.get_device_name(gpu) for gpu in _visible_gpus() if not _has_code_for(gpu)]
    return f"this build of torch has no code for the {', '.join(dict.fromkeys(names))}." if names else None


def usable_cores(settings: RunSettings) -> int:
    """Return how many of this machine's cores a command may use."""
    cores = joblib.cpu_count()
    return cores if settings.workers == "auto" else min(cores, settings.workers * settings.threads)


def scoring_hardware(settings: RunSettings) -> Hardware:
    """Return the hardware for running a finished model: fp32, and all the workers' threads in one process."""
    return Hardware.choose(settings.device, "fp32", usable_cores(settings))


def _visible_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def _has_code_for(gpu: int) -> bool:
    """Tell whether one of the targets for which torch was built runs on this GPU.

    Machine code, such as sm_80, also runs on later minor versions. PTX, such as compute_80, runs on all later
    versions. The suffix "f" limits a target to its major version, and "a" to exactly its own.
    """
    targets = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    if not targets:  # as in a build for ROCm
        return True
    capability = torch.cuda.get_device_capability(gpu)
    for kind, major, minor, suffix in targets:
        version = (int(major), int(minor))
        if version == capability:
            return True
        suits_later_majors = kind == "compute" and not suffix
        if version < capability and suffix != "a" and (suits_later_majors or version[0] == capability[0]):
            return True
    return False


def _has_native_bf16(kind: str) -> bool:
    """Tell whether the device has bf16 instructions. Emulated bf16 is slower than fp32."""
    if kind == "cuda":
        return all(
            torch.cuda.get_device_capability(gpu)[0] >= _FIRST_BF16_CAPABILITY for gpu in usable_gpus()
        )
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@functools.cache
def _keep_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the system, only to fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK_BYTES)
        mallopt(_M_TRIM_THRESHOLD, _KEPT_FREE_BYTES)
