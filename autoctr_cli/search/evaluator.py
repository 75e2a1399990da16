"""Turn a trial into its outcome."""

import time
from dataclasses import dataclass

from autoctr_cli.learners.outcome import Outcome
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.candidate import start_training
from autoctr_cli.nn.training.data import TrainingData
from autoctr_cli.nn.training.loop import Rung, train
from autoctr_cli.nn.training.warm import warm_table
from autoctr_cli.search.trial import Trial


@dataclass(frozen=True)
class Evaluator:
    """Trains a trial and scores it on the validation rows. It never reads the test rows."""

    data: TrainingData
    hardware: Hardware

    def evaluate(self, trial: Trial) -> Outcome:
        warm_table(self.data, trial.recipe, self.hardware)  # pretraining is no part of a trial's seconds
        started, rungs = time.monotonic(), list(map(Rung, self.data.fidelity.rungs, trial.bars))
        trained = train(*start_training(trial.candidate, self.data, self.hardware, trial.seed), rungs=rungs)
        (_, valid), cost = self.data.splits(), trained.network.plan.cost
        scores = trained.best.loss, valid.auc(trained.best.valid_logits)
        spent = trained.rows_seen, time.monotonic() - started
        return Outcome("ok", *scores, cost.macs, cost.params, *spent, None, trained.rungs, trained.stopped)
