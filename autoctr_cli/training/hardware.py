"""Where and in which precision a network runs."""

from dataclasses import dataclass
from typing import Literal

import torch

from autoctr_cli.errors import UserError

DeviceChoice = Literal["auto", "cpu", "cuda"]
PrecisionChoice = Literal["auto", "fp32", "bf16"]


@dataclass(frozen=True)
class Hardware:
    kind: str = "cpu"
    bf16: bool = False
    threads: int = 1

    @classmethod
    def choose(cls, device: DeviceChoice, precision: PrecisionChoice, threads: int) -> "Hardware":
        kind = "cuda" if device != "cpu" and torch.cuda.is_available() else "cpu"
        if device == "cuda" and kind == "cpu":
            raise UserError(
                "device=cuda, but torch finds no GPU. Install a CUDA build of torch, or use device=cpu."
            )
        return cls(kind, _has_bf16(kind) if precision == "auto" else precision == "bf16", threads)

    @property
    def device(self) -> torch.device:
        return torch.device(self.kind)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.kind, torch.bfloat16, enabled=self.bf16)

    def claim(self) -> None:
        """Set up this process for training."""
        torch.set_num_threads(self.threads)
        # L2 drives unused weights into the denormal range, where a CPU is many times slower.
        torch.set_flush_denormal(True)


def _has_bf16(kind: str) -> bool:
    """Emulated bf16 is slower than fp32, so only native instructions count."""
    if kind == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
