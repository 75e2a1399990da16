"""Where and in which precision a network runs."""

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

_Choices = Annotated[tuple[DeviceChoice, PrecisionChoice] | None, Field(exclude=True)]

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's malloc.h


@dataclass(frozen=True)
class Hardware:
    """A kind of device, a precision and a number of threads."""

    kind: str = "cpu"
    bf16: bool = False
    threads: int = 1
    asked: _Choices = field(default=None, compare=False)

    @classmethod
    def choose(cls, device: DeviceChoice, precision: PrecisionChoice, threads: int) -> "Hardware":
        kind = "cuda" if device != "cpu" and usable_gpus() else "cpu"
        if device == "cuda" and kind == "cpu":
            if problem := unsupported_gpus():
                raise UserError(f"device=cuda, but {problem} Install one that has, or use device=cpu.")
            raise UserError(
                "device=cuda, but torch finds no GPU. Install a CUDA build of torch, or use device=cpu."
            )
        bf16 = _has_bf16(kind) if precision == "auto" else precision == "bf16"
        return cls(kind, bf16, threads, (device, precision))

    def at(self, precision: PrecisionChoice) -> "Hardware":
        """The same under `auto`, and otherwise in that precision."""
        asked = self.asked and (self.asked[0], precision)
        return self if precision == "auto" else replace(self, bf16=precision == "bf16", asked=asked)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker makes the choice again, for its own machine."""
        if self.asked:
            return Hardware.choose, (*self.asked, self.threads)
        return Hardware, (self.kind, self.bf16, self.threads)

    @property
    def device(self) -> torch.device:
        """A machine's workers take its GPUs in turn."""
        if self.kind == "cpu":
            return torch.device("cpu")
        gpus = usable_gpus()
        return torch.device(self.kind, gpus[worker_number() % len(gpus)])

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.kind, torch.bfloat16, enabled=self.bf16)

    def activate(self) -> None:
        """Set up this thread for running networks."""
        torch.set_num_threads(self.threads)
        # L2 drives unused weights into the denormal range, where a CPU is many times slower.
        torch.set_flush_denormal(True)
        if self.kind == "cuda":
            torch.cuda.set_device(self.device)
        _keep_freed_memory()


def usable_gpus() -> list[int]:
    """The visible GPUs for which this build of torch has code."""
    return [gpu for gpu in _visible_gpus() if _has_code_for(gpu)]


def unsupported_gpus() -> str | None:
    """A sentence on the visible GPUs that are not usable."""
    names = [torch.cuda.get_device_name(gpu) for gpu in _visible_gpus() if not _has_code_for(gpu)]
    return f"this build of torch has no code for the {', '.join(dict.fromkeys(names))}." if names else None


def _visible_gpus() -> range:
    return range(torch.cuda.device_count() if torch.cuda.is_available() else 0)


def _has_code_for(gpu: int) -> bool:
    """Machine code (sm) suits later minor versions, PTX (compute) all later ones, and `a` only its own."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)([af]?)", " ".join(torch.cuda.get_arch_list()))
    if not built:  # as in a build for ROCm
        return True
    own = torch.cuda.get_device_capability(gpu)
    for kind, major, minor, only in built:
        code, any_major = (int(major), int(minor)), kind == "compute" and not only
        if code == own or (code < own and only != "a" and (any_major or code[0] == own[0])):
            return True
    return False


def usable_cores(settings: RunSettings) -> int:
    """How many of this machine's cores a command may use."""
    cores = joblib.cpu_count()
    return cores if settings.workers == "auto" else min(cores, settings.workers * settings.threads)


def scoring_hardware(settings: RunSettings) -> Hardware:
    """For running a finished model: all the workers' threads in one process, and fp32."""
    return Hardware.choose(settings.device, "fp32", usable_cores(settings))


def _has_bf16(kind: str) -> bool:
    """Emulated bf16 is slower than fp32, so only native instructions count."""
    if kind == "cuda":
        return all(torch.cuda.get_device_capability(gpu)[0] >= 8 for gpu in usable_gpus())
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@functools.cache
def _keep_freed_memory() -> None:
    """glibc would hand each step's tensors back to the system, and fault their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
