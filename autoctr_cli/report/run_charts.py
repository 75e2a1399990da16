"""The charts of one search and of one model, each returned as SVG."""

from collections.abc import Sequence

import numpy as np

from autoctr_cli.evaluation.diagnostics import Bin
from autoctr_cli.features.position import PositionEffect
from autoctr_cli.report.charts import Line, Panel, front_chart, line_chart
from autoctr_cli.search.leaderboard import Leaderboard
from autoctr_cli.search.trial import Record

_TRIAL_KINDS = {
    "hyperparameter trials": ("tune", "refine"),
    "architecture trials": ("initial", "search"),
    "repeats with a new seed": ("reseed",),
}
_SHOWN_SHARE = 0.8  # of the trials, which must fit below the chart's top; one outlier would flatten the rest
_HEADROOM = 1.3  # the height of the chart, in multiples of the range of those trials
_DIAGONAL_OVERHANG = 1.05  # makes the diagonal run a little past the last point


def pareto_chart(leaderboard: Leaderboard) -> str:
    """Plot validation logloss against MACs for every network, and name those on the Pareto front."""
    front = {network.first.short_name: (network.macs, network.loss) for network in leaderboard.pareto_front()}
    points = [(network.macs, network.loss) for network in leaderboard.scored.values()]
    return front_chart(front, points, "Multiply-adds (MACs) per row", "Validation logloss")


def trials_chart(records: Sequence[Record]) -> str:
    """Plot the validation logloss of each trial that was trained to its end, and the best so far."""
    finished = [
        (number, record.outcome.valid_logloss, record.trial.stage)
        for number, record in enumerate(records, 1)
        if record.outcome.status == "ok" and not record.outcome.stopped
    ]
    numbers, losses, stages = map(np.array, zip(*finished, strict=True))
    lines = []
    for name, kind_stages in _TRIAL_KINDS.items():
        is_of_kind = np.isin(stages, kind_stages)
        if is_of_kind.any():
            lines.append(Line(name, list(numbers[is_of_kind]), list(losses[is_of_kind]), dots=True))
    best = np.minimum.accumulate(losses)
    # Doubling each point, with the two axes one place apart, turns the line into steps.
    lines.append(Line("best so far", list(numbers.repeat(2)[1:]), list(best.repeat(2)[:-1]), reference=True))
    spread = float(np.quantile(losses, _SHOWN_SHARE) - best[-1])
    top = best[-1] + _HEADROOM * spread if spread else None
    return line_chart([Panel("", "Trial", "Validation logloss", lines, top=top)], legend_below=True)


def position_chart(effect: PositionEffect, labels: Sequence[str]) -> str:
    """Plot the factor by which each position multiplies the odds of each of the `labels`."""
    factors = np.exp(effect.log_odds).T.tolist()
    lines = [Line(label, effect.slots, odds) for label, odds in zip(labels, factors, strict=True)]
    lines.append(Line("no effect", (effect.slots[0], effect.slots[-1]), (1, 1), reference=True))
    return line_chart([Panel("", "Position", "Factor on the odds", lines, marked=True)], legend_below=True)


def calibration_chart(bins: Sequence[Bin]) -> str:
    """Plot the reliability diagram: each bin's observed click rate against its mean prediction."""
    rates = np.array([(group.predicted, group.observed, group.low, group.high) for group in bins])
    predicted, observed, low, high = (100 * rates).T.tolist()
    diagonal = [0, _DIAGONAL_OVERHANG * predicted[-1]]
    lines = [
        Line("the model, with its 95% CI", predicted, observed, (low, high)),
        Line("perfect calibration", diagonal, diagonal, reference=True),
    ]
    panel = Panel("", "Predicted click rate, %", "Observed click rate, %", lines, marked=True)
    return line_chart([panel], legend_below=True)
