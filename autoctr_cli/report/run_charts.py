"""The charts of one search and of one model."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.evaluation.diagnostics import Bin
from autoctr_cli.report.charts import Line, Panel, front_chart, line_chart
from autoctr_cli.search.journal import Record, trial_name
from autoctr_cli.search.leaderboard import Leaderboard

_STAGES = {"recipes": ("tune", "refine"), "architectures": ("initial", "search"), "fresh seeds": ("reseed",)}
_SHOWN = 0.8  # the share of the trials below the top of the chart, which a wild one would flatten


def pareto_chart(leaderboard: Leaderboard) -> str:
    named = {trial_name(each.first): (each.macs, each.loss) for each in leaderboard.pareto_front()}
    others = [(each.macs, each.loss) for each in leaderboard.scored.values()]
    return front_chart(named, others, "MACs per example", "Validation logloss")


def trials_chart(records: Sequence[Record]) -> str:
    """Each trial that was trained to its end, and the best so far."""
    done = [
        (number, record.outcome.valid_logloss, record.trial.stage)
        for number, record in enumerate(records, 1)
        if record.outcome.status == "ok" and not record.outcome.stopped
    ]
    numbers, losses, stages = map(np.array, zip(*done, strict=True))
    kinds = {name: np.isin(stages, members) for name, members in _STAGES.items()}
    lines = [Line(k, list(numbers[at]), list(losses[at]), dots=True) for k, at in kinds.items() if at.any()]
    best = np.minimum.accumulate(losses)
    lines.append(Line("best so far", list(numbers.repeat(2)[1:]), list(best.repeat(2)[:-1]), reference=True))
    spread = float(np.quantile(losses, _SHOWN) - best[-1])
    top = best[-1] + 1.3 * spread if spread else None
    return line_chart([Panel("", "Trials", "Validation logloss", lines, top=top)], legend_below=True)


def calibration_chart(bins: Sequence[Bin]) -> str:
    x, y, low, high = (100 * np.array([(b.predicted, b.observed, b.low, b.high) for b in bins])).T.tolist()
    diagonal = [0, 1.05 * x[-1]]
    lines = [
        Line("the model, with its 95% interval", x, y, (low, high)),
        Line("perfect calibration", diagonal, diagonal, reference=True),
    ]
    panel = Panel("", "Predicted click rate, %", "Observed click rate, %", lines, marked=True)
    return line_chart([panel], legend_below=True)
