"""The paper's reinforcement-learning searcher: REINFORCE on a recurrent controller (Appendix B.1)."""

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

# A small batch of genomes nearly always has an untried one. The large batch is for a policy that has
# converged, and if even that has none, a random architecture is proposed.
_SAMPLE_SIZES = (8, 256)
_MAX_ORDERS = 720  # of an architecture's blocks that its likelihood sums over; this is all of six blocks


@contextlib.contextmanager
def _one_thread() -> Iterator[None]:
    """Limit torch to one thread. On tensors this small, more would only wait for the workers' cores."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Reinforce(Searcher):
    """The searcher `rl`. It samples architectures from a `Controller`, and trains that by policy gradient.

    Each scored trial makes one step of Adam on the loss::

        reward    = lowest earlier logloss - this trial's logloss
        advantage = (reward - mean of all rewards) / standard deviation of all rewards
        loss      = -advantage * log P(architecture) - entropy_weight * entropy

    The trials of the random initial sample are learnt from in the same way, which is off-policy
    (Section 6.2.2). The division by the standard deviation is not in the paper. Without it, rewards in the
    fourth decimal place would be lost beside the entropy term.

    Example::

        searcher = Reinforce(space, ReinforceOptions())
        for trial, outcome in finished:
            searcher.tell(trial, outcome)  # one update of the policy each
        proposal = searcher.ask([], rng)
    """

    Options = ReinforceOptions
    options: ReinforceOptions

    def __init__(self, space: Space, options: ReinforceOptions) -> None:
        super().__init__(space, options)
        self.controller = Controller(space, options.size)
        self._optimiser = Adam(list(self.controller.parameters()))
        self._rewards: list[float] = []

    @_one_thread()
    def tell(self, trial: Trial, outcome: Outcome) -> None:
        """Record a finished trial and, unless it failed, update the policy with it."""
        super().tell(trial, outcome)
        if outcome.status != "ok":
            return
        losses = self.losses()
        # The first trial is compared with itself, which gives it a reward of 0.
        earlier_losses = losses[:-1] if len(losses) > 1 else losses
        reward = earlier_losses.min() - losses[-1]
        self._rewards.append(reward)
        advantage = float((reward - np.mean(self._rewards)) / (np.std(self._rewards) or 1))
        log_probability, entropy = self.likelihood(trial.architecture)
        policy_loss = -advantage * log_probability - self.options.entropy_weight * entropy
        policy_loss.backward()
        self._optimiser.step(self.options.lr)

    def likelihood(self, architecture: Architecture) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the log probability that the policy draws this architecture, and the policy's entropy on it.

        A trial records the network, but not the order in which its blocks were drawn. So the probability is
        summed over the topological orders of the blocks, and the entropy is averaged over them, weighted by
        their probabilities. Both results are scalars with a gradient.
        """
        distinct_orders = list(dict.fromkeys(itertools.islice(architecture.orders(), _MAX_ORDERS)))
        log_probabilities, entropies = self.controller(self.controller.genomes(distinct_orders))
        blocks_term = log_probabilities.logsumexp(0)
        columns_term = self.controller.drop_log_probability(architecture.drop)
        log_probability = blocks_term + columns_term
        order_weights = log_probabilities.detach().softmax(0)
        return log_probability, order_weights @ entropies

    @_one_thread()
    def ask(self, pending: Sequence[Trial], rng: np.random.Generator) -> Architecture:
        """Return the first untried, admitted architecture that the policy draws, or else a random one."""
        taken = self.taken(pending)
        for count in _SAMPLE_SIZES:
            for genome in self.controller.sample(count, rng):
                architecture = self._cut_to_limits(genome, self.controller.sample_drop(rng))
                if architecture.key not in taken and self.space.admits(architecture):
                    return architecture
        return self.space.sample(rng, taken)

    def _cut_to_limits(self, genome: torch.Tensor, drop: Sequence[str]) -> Architecture:
        """Decode the longest prefix of a genome [slots, genes] that is within the user's limits on cost.

        The disclosure's controller likewise stops adding blocks at a limit on complexity. If no prefix is
        within the limits, the first block is returned alone, and the space will not admit it.
        """
        for block_count in range(len(genome), 0, -1):
            architecture = self.controller.architecture(genome[:block_count], drop)
            if self.space.within_limits(architecture):
                break
        return architecture
