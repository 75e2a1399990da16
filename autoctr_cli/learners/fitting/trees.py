"""LightGBM with native categoricals and rates of ids, tuned on validation rows by local search."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from autoctr_cli.config.recipe import Recipe
from autoctr_cli.core.metrics import level_shift
from autoctr_cli.core.seeds import derive_seed, stream
from autoctr_cli.features.encoding.rows import Rows
from autoctr_cli.learners.base import Fitted
from autoctr_cli.learners.boosting import lightgbm
from autoctr_cli.learners.fitting import STILL_IMPROVING, rows_note, with_features
from autoctr_cli.learners.fitting.id_rates import IdRates, numbered_ids
from autoctr_cli.learners.tree_columns import TreeColumns
from autoctr_cli.learners.trees import TreeMember
from autoctr_cli.nn.hardware import Hardware
from autoctr_cli.nn.training.data import TrainingData

GRID: dict[str, tuple[Any, ...]] = {
    "num_leaves": (3, 7, 15, 31, 63, 127, 255, 511),
    "learning_rate": (0.02, 0.05, 0.1, 0.2),
    "min_data_in_leaf": (2, 5, 20, 50, 200),
    "feature_fraction": (0.2, 0.35, 0.5, 0.8, 1.0),
    "lambda_l2": (0, 1, 10, 100),
    "cat_smooth": (1, 3, 10, 30, 100),
    "cat_l2": (1, 10, 100),
    "min_data_per_group": (5, 20, 100),
    "max_cat_threshold": (4, 16, 32, 128),
    "rare_below": (2, 10, 50, 200),
    "many_valued": ("rates", "both", "ids"),  # what the trees get of a field that has many values
    "time_ordered": (False, True),  # whether rates follow the time, if there is one, or are out-of-fold
}
# In the order of GRID: large trees for strong interactions between ids, trees on their rates, trees on both,
# and small trees for weak signal. The rival is not whole until the first two have ended.
_STARTS = (
    (255, 0.1, 5, 0.8, 1, 1, 1, 5, 32, 2, "ids", False),
    (31, 0.1, 50, 0.5, 10, 30, 10, 100, 32, 2, "rates", True),
    (31, 0.1, 50, 0.35, 10, 30, 10, 100, 32, 10, "both", False),
    (7, 0.05, 50, 0.35, 10, 30, 10, 100, 16, 2, "rates", False),
)
STARTS = tuple(dict(zip(GRID, start, strict=True)) for start in _STARTS)
_REQUIRED_FITS, _MAX_FITS, _MAX_TREES = 2, 30, 3000
_HOPE = 15  # a fit is given up if it would still trail after so many times its latest gain
_CELLS_PER_SECOND = 300_000  # that one thread takes through the required fits
_SAMPLE_FROM = 5  # times the rows that the time is expected to cover; with fewer, it may yet succeed on all

TREE_COUNT = "trees"  # an option that takes the place of early stopping
Settings = dict[str, Any]


class _Fit(NamedTuple):
    """The trees of one set of settings."""

    loss: float
    level_free_loss: float  # by which fits are compared, so that none wins by a level that may pass
    member: TreeMember
    ended: bool  # by itself, and not by the clock
    logits: np.ndarray  # [validation rows, 1]
    grown: int  # trees, with those after the best


def fit_trees(
    data: TrainingData, hardware: Hardware, seed: int, seconds: float, tuning_seconds: float = math.inf
) -> Fitted:
    """The required fits may take all the `seconds`. Further ones start only within `tuning_seconds`."""
    hardware.activate()
    started, (used, deadline, needed) = time.monotonic(), _sized(data, hardware, seed, seconds)
    best, leader, finished = None, Settings(), 0
    for fits, settings in enumerate(_proposals(leader, stream(seed, "lightgbm")), 1):
        params = settings | {"seed": derive_seed(seed, "lightgbm", fits), "num_threads": hardware.threads}
        fit = _fit(used, params, best.loss if best else math.inf, deadline)
        if best is None or fit.level_free_loss < best.level_free_loss:
            best = fit
            leader.update(settings)
        finished, until = (
            finished + fit.ended,
            started + tuning_seconds if fits >= _REQUIRED_FITS else deadline,
        )
        if fits == _MAX_FITS or time.monotonic() > min(until, deadline):
            break
    assert best is not None
    improving = not best.ended or finished < min(_REQUIRED_FITS, _MAX_FITS)
    note = f"{_size(best, leader)}, the best of {fits} fits"
    note += STILL_IMPROVING * improving + rows_note(used.train_rows, data)
    return Fitted(with_features(best.member, used), note, needed if improving or used is not data else None)


def fit_given_trees(
    settings: Settings, data: TrainingData, hardware: Hardware, seed: int, seconds: float
) -> Fitted:
    hardware.activate()
    used, deadline, needed = _sized(data, hardware, seed, seconds)
    fit = _fit(used, settings | {"seed": seed, "num_threads": hardware.threads}, math.inf, deadline)
    note = _size(fit, settings) + STILL_IMPROVING * (not fit.ended) + rows_note(used.train_rows, data)
    member, whole = with_features(fit.member, used, settings), fit.ended and used is data
    return Fitted(
        member,
        note,
        None if whole else needed,
        fit.logits if used is data else None,
        fit.grown * used.train_rows,
    )


def neighbour(settings: Settings, rng: np.random.Generator) -> Settings:
    """Three settings are a step away."""
    moved = dict(settings)
    for name in rng.choice(list(GRID), 3, replace=False).tolist():
        at = GRID[name].index(settings[name])
        moves = [i for i in (at - 1, at + 1) if 0 <= i < len(GRID[name])]
        moved[name] = GRID[name][rng.choice(moves)]
    return moved


def _sized(
    data: TrainingData, hardware: Hardware, seed: int, seconds: float
) -> tuple[TrainingData, float, float]:
    """The rows that the time allows, when to stop growing trees, and the seconds to ask for if so."""
    pace = (
        _CELLS_PER_SECOND * hardware.threads / (data.encoder.widths[0] + data.encoder.slots)
    )  # rows a second
    whole = data.train_rows <= max(50_000, _SAMPLE_FROM * pace * seconds)
    used = data if whole else data.subsample(max(50_000, int(pace * seconds)), seed)
    # Walking the trees for the held-out rows has to fit into the time as well.
    deadline = time.monotonic() + 0.95 * seconds / (1 + 0.3 * data.held_out_rows / used.train_rows)
    return used, deadline, max(data.train_rows / pace, 2 * seconds)


def _size(fit: _Fit, settings: Settings) -> str:
    return f"{fit.member.booster.num_trees()} trees of {settings['num_leaves']} leaves"


def _proposals(best: Settings, rng: np.random.Generator) -> Iterator[Settings]:
    """The starting points, and then neighbours of `best`, which the caller keeps up to date."""
    yield from STARTS
    while True:
        yield neighbour(best, rng)


def _fit(data: TrainingData, params: Settings, to_beat: float, deadline: float) -> _Fit:
    (train, valid), view = data.splits(), data.view(Recipe(rare_below=params.pop("rare_below")))
    rates = IdRates(view, train, params["time_ordered"])
    given, count = params.pop("many_valued"), params.pop(TREE_COUNT, None)
    numbers, tables = numbered_ids(data.encoder, view.rare_below), {}
    # A live memory has fresher rates in the order of time. Beside them, those of the training rows mislead.
    memory = data.store.encoder.derived.memory
    remembered = params.pop("time_ordered") and memory and memory.features and memory.lag
    for slot in rates.sizes if given != "ids" and not remembered else ():
        tables[slot] = torch.from_numpy(
            np.column_stack([rates.table(slot), *([numbers[slot]] if slot in numbers else [])])
        )
    columns = TreeColumns(view, tables, list(rates.sizes) if given == "rates" else ())
    params |= {"objective": "binary", "verbosity": -1}
    params |= {"deterministic": True, "force_col_wise": True, "feature_pre_filter": False}
    rows = _dataset(columns, train, params, training_rates=rates.of_training_rows)
    booster = lightgbm.Booster(params, rows)
    booster.add_valid(_dataset(columns, valid, params, rows), "valid")
    lowest, trees, ended = [math.inf], 0, False  # the lowest loss after each number of trees
    while not ended and (not trees or time.monotonic() < deadline):
        booster.update()
        loss = float(booster.eval_valid()[0][2])
        trees = len(lowest) if loss < lowest[-1] else trees
        lowest.append(min(loss, lowest[-1]))
        patience = max(round(1 / params["learning_rate"]), trees // 4)
        gain = lowest[max(len(lowest) - 1 - patience, 0)] - lowest[-1]
        ended = not gain or lowest[-1] - _HOPE * gain > to_beat or len(lowest) > _MAX_TREES
        if count:
            trees, ended = len(lowest) - 1, len(lowest) > count
    member = TreeMember(lightgbm.Booster(model_str=booster.model_to_string(trees)), columns)
    logits = Fitted(member).predict(valid, Hardware(threads=params["num_threads"]))
    level_free = valid.logloss(logits + level_shift(valid.clicks, logits[:, 0], valid.weights))
    return _Fit(lowest[-1], level_free, member, ended, logits, len(lowest) - 1)


def _dataset(
    columns: TreeColumns,
    rows: Rows,
    params: Settings,
    reference: lightgbm.Dataset | None = None,
    training_rates: Callable[[int], np.ndarray] | None = None,
) -> lightgbm.Dataset:
    """The floats wait in a file while LightGBM bins them, since they need not fit into memory."""
    width = columns(rows.take(np.arange(1))).shape[1]
    with tempfile.TemporaryFile() as file:
        matrix = np.memmap(file, np.float32, "w+", shape=(len(rows), width))
        for piece in rows.pieces():
            matrix[piece] = columns(rows.take(piece)).numpy()
        start = width - sum(table.shape[1] for table in columns.rates.values())
        for slot, table in columns.rates.items():
            if training_rates:
                matrix[:, start] = training_rates(slot)
            start += table.shape[1]
        facts = {"weight": rows.weights, "categorical_feature": columns.id_columns, "params": params}
        return lightgbm.Dataset(matrix, rows.clicks, reference, **facts).construct()  # type: ignore[arg-type]
