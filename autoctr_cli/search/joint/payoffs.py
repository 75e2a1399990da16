"""Which kinds of move have lately paid, and whether any still does."""

from collections.abc import Collection, Sequence

import numpy as np

from autoctr_cli.search.joint_journal import JointRecord

NOTHING_LEFT = "The search ended early: its later trials added next to nothing, so nothing was left to gain."
# How often each is drawn before anything is known of it.
_PRIORS = {
    "portfolio": 3.0,
    "key": 1.5,
    "recipe": 1.5,
    "trees": 1.5,
    "seed": 1.0,
    "block": 1.0,
    "embedding": 1.0,
    "sharing": 1.0,
}
_OTHER_PRIOR = 0.5
_FADING = 0.95  # of what is known, with each trial
_PATIENCE, _LEAST_GAIN = 60, 1e-4  # trials, and a share of the logloss


class Payoffs:
    """A bandit. A trial's reward, from 0 to 1, is its gain a second beside that of the trials before it."""

    def __init__(self) -> None:
        self._rewards: dict[str, np.ndarray] = {}  # fading sums of each move's rewards and trials
        self._usual: float | None = None

    def tell(self, move: str, gain: float, seconds: float) -> None:
        rate = max(gain, 0.0) / seconds
        usual = rate if self._usual is None else self._usual
        self._usual = (usual + min(rate, 4 * usual or rate)) / 2
        self._rewards = {name: _FADING * sums for name, sums in self._rewards.items()}
        self._rewards[move] = self._rewards.get(move, np.zeros(2)) + np.array(
            [rate and rate / (rate + usual), 1]
        )

    def order(self, moves: Collection[str], rng: np.random.Generator) -> list[str]:
        """All of them, each drawn before the rest by its prior and the square of its mean reward."""

        def weight(move: str) -> float:
            rewards, trials = self._rewards.get(move, np.zeros(2))
            return _PRIORS.get(move, _OTHER_PRIOR) * float((rewards + 0.4) / (trials + 1)) ** 2

        return sorted(moves, key=lambda move: rng.exponential() / weight(move))


def gains(records: Sequence[JointRecord]) -> list[float]:
    """What each trial took off the blend's logloss. The first member has nothing to gain on."""
    losses = [record.blend_logloss for record in records]
    return [0.0 if a is None or b is None else a - b for a, b in zip([None, *losses], losses, strict=False)]


def nothing_left(records: Sequence[JointRecord]) -> bool:
    """Whether the later half of the trials, and at least so many, gained next to nothing."""
    if len(records) <= (latest := max(_PATIENCE, len(records) // 2)):
        return False
    before, now = records[-1 - latest].blend_logloss, records[-1].blend_logloss
    return bool(before and now and before - now < _LEAST_GAIN * now)
