"""The RL searcher of the paper's Appendix B.1: REINFORCE on a recurrent controller."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from autoctr_cli.config.searchers import ReinforceOptions
from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.space.architecture import Architecture
from autoctr_cli.nn.space.space import Space
from autoctr_cli.nn.training.optimisers import Adam
from autoctr_cli.search.searchers.base import Searcher
from autoctr_cli.search.searchers.controller import Controller
from autoctr_cli.search.trial import Trial

_DRAWS = 256  # after which a policy that only repeats itself gives way to a random draw
_MAX_ORDERS = 720


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """On tensors this small, more threads only wait for cores that the workers are using."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Reinforce(Searcher):
    """A policy-gradient searcher. Each scored trial is one update, off-policy for the initial sample."""

    Options = ReinforceOptions
    options: ReinforceOptions

    def __init__(self, space: Space, options: ReinforceOptions) -> None:
        super().__init__(space, options)
        self.controller = Controller(space, options.size)
        self._optimiser = Adam(list(self.controller.parameters()))
        self._rewards: list[float] = []

    @_one_thread()
    def tell(self, trial: Trial, outcome: Outcome) -> None:
        super().tell(trial, outcome)
        if outcome.status != "ok":
            return
        losses = self.losses()
        self._rewards.append(losses[: max(len(losses) - 1, 1)].min() - losses[-1])
        # Loglosses differ in the fourth digit. Unscaled, they would be lost beside the entropy term.
        advantage = (self._rewards[-1] - np.mean(self._rewards)) / (np.std(self._rewards) or 1)
        log_chance, entropy = self.likelihood(trial.architecture)
        (-float(advantage) * log_chance - self.options.entropy_weight * entropy).backward()
        self._optimiser.step(self.options.lr)

    def likelihood(self, architecture: Architecture) -> tuple[torch.Tensor, torch.Tensor]:
        """The log probability of drawing this network, and the entropy along the way.

        A trial keeps the network and not the order in which its blocks were drawn, so all orders count.
        """
        orders = list(dict.fromkeys(itertools.islice(architecture.orders(), _MAX_ORDERS)))
        log_chances, entropies = self.controller(self.controller.genomes(orders))
        log_chance = log_chances.logsumexp(0) + self.controller.drop_log_chance(architecture.drop)
        return log_chance, log_chances.detach().softmax(0) @ entropies

    @_one_thread()
    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        taken = self.taken(pending)
        for count in (8, _DRAWS):
            for genome in self.controller.sample(count, rng):
                architecture = self._up_to_the_limits(genome, self.controller.sample_drop(rng))
                if architecture.key not in taken and self.space.admits(architecture):
                    return architecture
        return self.space.sample(rng, taken)

    def _up_to_the_limits(self, genome: torch.Tensor, drop: Sequence[str]) -> Architecture:
        """As many of the genome's blocks as the limits allow, in the order in which they were drawn."""
        for count in range(len(genome), 0, -1):
            architecture = self.controller.architecture(genome[:count], drop)
            if self.space.within_limits(architecture):
                break
        return architecture
