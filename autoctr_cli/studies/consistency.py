"""The findings of a rank-consistency study: each fidelity's agreement with the truth, and which to trust."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from autoctr_cli.config.search import MIN_ARCHITECTURES
from autoctr_cli.core.seeds import stream
from autoctr_cli.studies.agreement import ndcg, tau_b, windowed_tau_b
from autoctr_cli.studies.design import FULL, Level, StudyDesign
from autoctr_cli.studies.trials import Outcomes

TRUSTED_SHARE = 0.8  # of the agreement between seeds, which a cheaper fidelity must reach to be trusted
_WINDOW_SHARE = 0.3  # the paper's window holds 30 of 100 architectures
_RESAMPLES = 2000  # of the architectures, for the bootstrap interval


@dataclass(frozen=True)
class Agreement:
    """How well one fidelity ranks the architectures, and what it costs."""

    strategy: str
    rows: int
    hash_size: int | None
    seconds: float  # of one trial, on average
    tau: float  # Kendall's tau-b with the ground truth
    low: float  # with `high`, the 95% interval over resampled architectures
    high: float
    windows: tuple[float, ...]  # tau-b among neighbours in the true order, from the best on
    ndcg: tuple[float, ...]  # at k = 1, 2, ...


@dataclass(frozen=True)
class Findings:
    """The result of a study, as consistency.json holds it."""

    architectures: int
    window: int  # the number of architectures in one of `Agreement.windows`
    ceiling: Agreement  # of one run on all the rows with the mean of the other seeds
    fidelities: tuple[Agreement, ...]
    trusted: Agreement | None  # the ceiling if nothing cheaper will do; None if even the seeds disagree

    @property
    def window_centres(self) -> list[float]:
        """The true rank at the middle of each window."""
        return [start + self.window / 2 for start in range(len(self.ceiling.windows))]


def complete(design: StudyDesign, outcomes: Outcomes) -> list[int]:
    """Return the positions of the architectures that have an outcome at every level."""
    levels = range(len(design.levels))
    return [
        number
        for number in range(len(design.architectures))
        if all((number, level) in outcomes for level in levels)
    ]


def analyse(design: StudyDesign, outcomes: Outcomes, seed: int) -> Findings:
    """Compare each fidelity's ranking of the complete architectures with the ground truth.

    The ground truth is the mean logloss over the runs on all the rows. No fidelity can be expected to agree
    with it better than one of those runs agrees with the others, which is therefore the *ceiling*.
    """
    numbers = complete(design, outcomes)
    table = [[outcomes[number, level] for number in numbers] for level in range(len(design.levels))]
    losses = np.array([[outcome.valid_logloss for outcome in row] for row in table])
    seconds = np.array([[outcome.seconds for outcome in row] for row in table])
    size = len(numbers)
    counts = stream(seed, "resamples").multinomial(size, np.full(size, 1 / size), _RESAMPLES)
    window = max(MIN_ARCHITECTURES, round(_WINDOW_SHARE * size))

    def agreement(
        level: Level, trial_seconds: float, pairs: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> Agreement:
        """Average the measures over `pairs` of true and estimated losses [architectures]."""
        low, high = np.percentile(np.mean([tau_b(*pair, counts) for pair in pairs], 0), [2.5, 97.5]).tolist()
        tau = float(np.mean([tau_b(*pair) for pair in pairs]))
        windows = tuple(np.mean([windowed_tau_b(*pair, window) for pair in pairs], 0).tolist())
        top = tuple(np.mean([ndcg(*pair) for pair in pairs], 0).tolist())
        hash_size = level.fidelity.hash_size
        return Agreement(level.strategy, level.rows, hash_size, trial_seconds, tau, low, high, windows, top)

    full = [position for position, level in enumerate(design.levels) if level.strategy == FULL]
    left_out = [(losses[[other for other in full if other != run]].mean(0), losses[run]) for run in full]
    ceiling = agreement(design.levels[full[0]], float(seconds[full].mean()), left_out)
    fidelities = tuple(
        agreement(level, float(seconds[position].mean()), [(losses[full].mean(0), losses[position])])
        for position, level in enumerate(design.levels)
        if position not in full
    )
    good = (level for level in fidelities if level.low > 0 and level.tau >= TRUSTED_SHARE * ceiling.tau)
    trusted = None if ceiling.low <= 0 else min((ceiling, *good), key=lambda level: level.seconds)
    return Findings(size, window, ceiling, fidelities, trusted)
