"""The findings of a rank-consistency study: each fidelity's agreement with the truth, and which to trust."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.config.search import MIN_ARCHITECTURES
from autoctr_cli.core.seeds import stream
from autoctr_cli.studies.agreement import ndcg, tau_b, windowed_tau_b
from autoctr_cli.studies.design import FULL, Level, StudyDesign
from autoctr_cli.studies.trials import Outcomes

TRUSTED_SHARE = 0.8  # of the ceiling
_WINDOW_SHARE = 0.3  # the paper's window holds 30 of 100 architectures
_RESAMPLES = 2000


@dataclass(frozen=True)
class Agreement:
    """How well one fidelity ranks the architectures, and what it costs."""

    strategy: str
    rows: int
    hash_size: int | None
    seconds: float  # of one trial, on average
    tau: float
    low: float  # with `high`, the 95% interval over resampled architectures
    high: float
    windows: tuple[float, ...]
    ndcg: tuple[float, ...]  # at k = 1, 2, ...


@dataclass(frozen=True)
class Findings:
    """The result of a study, as consistency.json holds it."""

    architectures: int
    window: int
    ceiling: Agreement  # of one run on all the rows with the mean of the other seeds
    fidelities: tuple[Agreement, ...]
    trusted: Agreement | None  # the ceiling if nothing cheaper will do; None if even the seeds disagree

    @property
    def window_centres(self) -> list[float]:
        return [start + self.window / 2 for start in range(len(self.ceiling.windows))]


def complete(design: StudyDesign, outcomes: Outcomes) -> list[int]:
    """The architectures that have an outcome at every level."""
    levels = range(len(design.levels))
    return [n for n in range(len(design.architectures)) if all((n, level) in outcomes for level in levels)]


def analyse(design: StudyDesign, outcomes: Outcomes, seed: int) -> Findings:
    numbers = complete(design, outcomes)
    table = [[outcomes[number, level] for number in numbers] for level in range(len(design.levels))]
    losses = np.array([[outcome.valid_logloss for outcome in row] for row in table])
    seconds = np.array([[outcome.seconds for outcome in row] for row in table])
    size = len(numbers)
    counts = stream(seed, "resamples").multinomial(size, np.full(size, 1 / size), _RESAMPLES)
    window = max(MIN_ARCHITECTURES, round(_WINDOW_SHARE * size))

    def agreement(level: Level, time: float, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Agreement:
        low, high = np.percentile(np.mean([tau_b(*pair, counts) for pair in pairs], 0), [2.5, 97.5]).tolist()
        tau = float(np.mean([tau_b(*pair) for pair in pairs]))
        windows = tuple(np.mean([windowed_tau_b(*pair, window) for pair in pairs], 0).tolist())
        top = tuple(np.mean([ndcg(*pair) for pair in pairs], 0).tolist())
        hash_size = level.fidelity.hash_size
        return Agreement(level.strategy, level.rows, hash_size, time, tau, low, high, windows, top)

    full = [position for position, level in enumerate(design.levels) if level.strategy == FULL]
    left_out = [(losses[[other for other in full if other != one]].mean(0), losses[one]) for one in full]
    ceiling = agreement(design.levels[full[0]], float(seconds[full].mean()), left_out)
    fidelities = tuple(
        agreement(level, float(seconds[position].mean()), [(losses[full].mean(0), losses[position])])
        for position, level in enumerate(design.levels)
        if position not in full
    )
    good = (each for each in fidelities if each.low > 0 and each.tau >= TRUSTED_SHARE * ceiling.tau)
    trusted = None if ceiling.low <= 0 else min((ceiling, *good), key=lambda each: each.seconds)
    return Findings(size, window, ceiling, fidelities, trusted)
